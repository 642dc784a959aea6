"""This module sorts a workflow's steps into bodies, each of which is walked by one run."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import edges

MAX_BODY_DEPTH = 8


@dataclass(eq=False)
class Body:
    """The workflow's own path, the body of a map or a loop, or one branch of a parallel."""

    first: str
    owner: Step | None = None
    outer: "Body | None" = None
    """The body that its owner is in."""
    steps: list[Step] = field(default_factory=list)
    """Those that its edges lead to. Each comes after those that can run before it, back edges aside."""
    inner: dict[str, list["Body"]] = field(default_factory=dict)
    """The bodies of its steps, by owner."""

    @property
    def depth(self) -> int:
        return self.outer.depth + 1 if self.outer else 0

    @property
    def ends(self) -> list[Step]:
        """The steps whose output can be the body's."""
        return [step for step in self.steps if step.can_end]

    def all_steps(self) -> Iterator[Step]:
        """Yield its steps, and those of the bodies within it."""
        for step in self.steps:
            yield step
            for body in self.inner.get(step.name, ()):
                yield from body.all_steps()


class Layout:
    """The bodies of a workflow, which need not be sound. A step that two bodies lead to belongs to the first.

    A plain body of a map or a loop is the exception: it has no edges, so any number of steps may share it.
    """

    def __init__(self, spec: WorkflowSpec) -> None:
        self._spec = spec
        self._successors: dict[str, list[str]] = defaultdict(list)
        every_edge = [edge for edge in edges(spec) if edge.target in spec.by_name]
        for edge in every_edge:
            if edge.kind != "body":
                self._successors[edge.source].append(edge.target)
        self._shared = {step.body for step in spec.steps if step.body and self._is_plain(step.body)}
        self.top = Body(spec.first.name)
        self.bodies = [self.top]
        """All of them, each before those within it."""
        self.home: dict[str, Body] = {}
        """The body that each step belongs to. The steps that no path reaches count as the workflow's own."""
        self.top.steps = self._claim(self.top, self.top.first)
        self._lay_out_within(self.top, self.top.steps)
        targets = {edge.target for edge in every_edge}
        for name in sorted(spec.by_name, key=targets.__contains__):
            if name not in self._shared:
                self._lay_out_within(self.top, self._claim(self.top, name, leaving_shared=True))

    def final_steps(self) -> list[Step]:
        """Return the steps that type the workflow's output: those that end a path outside any body, reached or not."""
        outside = (name for name, body in self.home.items() if body is self.top)
        targets = {self.top.first}.union(*(self._successors[name] for name in outside))
        return [step for name, step in self._spec.by_name.items() if name in targets and step.can_end]

    def bodies_of(self, owner: str) -> list[Body]:
        return self.home[owner].inner.get(owner, []) if owner in self.home else []

    def body(self, owner: str, first: str) -> Body | None:
        return next((body for body in self.bodies_of(owner) if body.first == first), None)

    def within(self, step: Step) -> Iterator[Step]:
        """Yield the step, and every step of its bodies at any depth."""
        yield step
        for body in self.bodies_of(step.name):
            yield from body.all_steps()

    def _is_plain(self, name: str) -> bool:
        return name in self._spec.by_name and self._spec.by_name[name].is_plain

    def _claim(self, body: Body, name: str, leaving_shared: bool = False) -> list[Step]:
        """Give the body each free step that a path from this one reaches, and return them in reverse postorder."""
        if name in self.home or name not in self._spec.by_name or (leaving_shared and name in self._shared):
            return []
        self.home[name] = body
        onward: list[Step] = []
        for successor in self._successors[name]:
            onward[:0] = self._claim(body, successor, leaving_shared)
        return [self._spec.by_name[name], *onward]

    def _lay_out_within(self, outer: Body, steps: list[Step]) -> None:
        for owner in steps:
            for first in owner.bodies:
                body = Body(first, owner, outer)
                is_shared = owner.body is not None and first in self._shared
                body.steps = [self._spec.by_name[first]] if is_shared else self._claim(body, first)
                if body.steps:
                    outer.inner.setdefault(owner.name, []).append(body)
                    self.bodies.append(body)
                    self._lay_out_within(body, body.steps)
