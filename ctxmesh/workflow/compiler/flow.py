"""This module works out what may, and what must, have happened by the time a run comes to a point."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.bodies import Body, Layout
from ctxmesh.workflow.graph import edges

END = ""


class Point(NamedTuple):
    """The entry into one step of a body, or the body's successful `END`."""

    body: Body
    step: str

    @property
    def owner(self) -> "Point | None":
        """The entry into the step that runs the body."""
        return Point(self.body.outer, self.body.owner.name) if self.body.outer and self.body.owner else None


class Flow:
    """The reachability of a workflow's steps.

    A step leaves its output when it takes an ordinary edge, and none when it takes a catcher's. A loop or a parallel
    also leaves the outputs of its bodies' steps. A map does not.
    """

    def __init__(self, spec: WorkflowSpec, layout: Layout) -> None:
        self._layout = layout
        self._on_success: dict[str, set[str]] = defaultdict(set)
        self._on_failure: dict[str, set[str]] = defaultdict(set)
        for edge in edges(spec):
            if edge.kind != "body":
                # An edge that leaves its body is a fault of its own, and is to cause no others.
                stays = layout.home.get(edge.target) is layout.home.get(edge.source)
                targets = self._on_failure if edge.kind == "catch" else self._on_success
                targets[edge.source].add(edge.target if stays else END)
        for step in spec.steps:
            if step.can_end:
                self._on_success[step.name].add(END)
        self._left: dict[str, set[str]] = {}
        self._after: dict[tuple[Body, str | None], set[str]] = {}
        self._without: dict[tuple[Body, frozenset[str]], set[str]] = {}

    def is_reached(self, at: Point) -> bool:
        return at.step in self._reach_without(at.body, frozenset()) and (not at.owner or self.is_reached(at.owner))

    def may_have_failed(self, at: Point) -> bool:
        """Tell whether a failure can have been caught. One that a body has caught is forgotten at its end."""
        if (at.body, None) not in self._after:
            handlers = (each for step in at.body.steps for each in self._on_failure[step.name])
            self._after[at.body, None] = self._reach(handlers)
        if at.step in self._after[at.body, None] and not (at.step == END and at.owner):
            return True
        return at.owner is not None and self.may_have_failed(at.owner)

    def may_have_output(self, name: str, at: Point) -> bool:
        if (at.body, name) not in self._after:
            producers = (step for step in at.body.steps if name in self._may_leave(step))
            self._after[at.body, name] = self._reach(each for step in producers for each in self._on_success[step.name])
        if at.step in self._after[at.body, name]:
            return True
        if at.body.owner and at.body.owner.loop and name in self._may_leave(at.body.owner):
            return True  # from an earlier iteration
        return at.owner is not None and self.may_have_output(name, at.owner)

    def must_have_output(self, any_of: frozenset[str], at: Point) -> bool:
        if at.step not in self._reach_without(at.body, any_of):
            return True
        return at.owner is not None and self.must_have_output(any_of, at.owner)

    def _may_leave(self, step: Step) -> set[str]:
        """Return the steps whose outputs a success of this one can set."""
        if step.name not in self._left:
            bodies = [] if step.map else self._layout.bodies_of(step.name)
            self._left[step.name] = {step.name}.union(*(self._may_leave(each) for b in bodies for each in b.steps))
        return self._left[step.name]

    def _must_leave(self, step: Step, any_of: frozenset[str]) -> bool:
        if step.name in any_of:
            return True
        completion = step.parallel.completion if step.parallel else "all"
        if completion == "settled" or any_of.isdisjoint(self._may_leave(step)):
            return False
        certain = (END not in self._reach_without(body, any_of) for body in self._layout.bodies_of(step.name))
        return all(certain) if completion == "any" else any(certain)

    def _reach_without(self, body: Body, any_of: frozenset[str]) -> set[str]:
        """Return the points that a run of the body can come to with none of these outputs set in it."""
        if (body, any_of) not in self._without:
            producers = {step.name for step in body.steps if self._must_leave(step, any_of)}
            self._without[body, any_of] = self._reach([body.first], failing=producers)
        return self._without[body, any_of]

    def _reach(self, sources: Iterable[str], failing: Collection[str] = ()) -> set[str]:
        """Return the steps on paths from `sources` on which none of `failing` succeeds."""
        reached, pending = set[str](), set(sources)
        while pending:
            name = pending.pop()
            reached.add(name)
            pending |= self._on_failure[name] - reached
            if name not in failing:
                pending |= self._on_success[name] - reached
        return reached
