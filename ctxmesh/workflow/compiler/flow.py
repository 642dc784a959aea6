"""This module works out what may, and what must, have happened by the time a run enters a step."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.graph import edges


class Flow:
    """The reachability of a workflow's steps.

    A step leaves its output when it takes an ordinary edge, and none when it takes a catcher's.
    """

    def __init__(self, spec: WorkflowSpec) -> None:
        self._start = spec.first.name
        self._on_success: dict[str, set[str]] = defaultdict(set)
        self._on_failure: dict[str, set[str]] = defaultdict(set)
        for edge in edges(spec):
            if edge.kind != "body":
                (self._on_failure if edge.kind == "catch" else self._on_success)[edge.source].add(edge.target)
        self._entered = self._reach([self._start])
        self._bodies = {step.body for step in spec.steps if step.name in self._entered}
        self._after_failure = self._reach(each for name in self._entered for each in self._on_failure[name])
        # A loop also leaves its body's output. A map does not.
        self._producers: dict[str, set[str]] = defaultdict(set)
        for step in spec.steps:
            if step.name in self._entered:
                self._producers[step.name].add(step.name)
                if step.loop:
                    self._producers[step.loop.do].add(step.name)
        self._after: dict[str, set[str]] = {}
        self._without: dict[frozenset[str], set[str]] = {}

    def is_entered(self, step: str) -> bool:
        """Tell whether a path of edges leads to the step. A body is run by its map or loop, and so is not entered."""
        return step in self._entered

    def can_run(self, step: str) -> bool:
        return step in self._entered or step in self._bodies

    def may_have_failed(self, at: str) -> bool:
        return at in self._after_failure

    def may_have_output(self, step: str, at: str) -> bool:
        if step not in self._after:
            self._after[step] = self._reach(each for name in self._producers[step] for each in self._on_success[name])
        return at in self._after[step]

    def must_have_output(self, any_of: frozenset[str], at: str) -> bool:
        if any_of not in self._without:
            producers = {name for step in any_of for name in self._producers[step]}
            self._without[any_of] = self._reach([self._start], failing=producers)
        return at not in self._without[any_of]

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
