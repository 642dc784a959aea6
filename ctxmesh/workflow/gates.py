"""This module finds the approvals that a fork would go round, and so must ask for before anything runs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ctxmesh.specs.approval import Approver
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.graph import edges
from ctxmesh.workflow.versions import Version


@dataclass(frozen=True)
class Gate:
    """The approval, or the answer, that one step of a workflow needs from a person."""

    workflow: str
    step: str
    by: Approver

    def yields_to(self, is_editor: bool) -> bool:
        """Tell whether the owner of a run may decide it alone."""
        return self.by == "owner" or (self.by is None and is_editor)


def gates_of(version: Version, names: Collection[str]) -> Iterator[Gate]:
    """Yield the gates on the named steps, on their bodies, and in all that they nest."""
    return _gates_on(version.steps_within(names))


def added_since(old: Version, today: Version, running: Version, from_step: str) -> Iterator[Gate]:
    """Yield today's gates that a fresh run could meet and a fork that runs the version `running` would not.

    If nothing has changed there are none: the old run took the path that a fresh one would, and met its gates.
    """
    if _hashes(old) == _hashes(today):
        return
    everywhere = today.spec.by_name
    yield from gates_of(today, _before(today.spec, from_step) if from_step in everywhere else everywhere)
    # A gate that the fork has too is left for it to come to, unless its routes may lead round it.
    before, after = _routes(old), _routes(today)
    changed = {source for source in before.keys() | after.keys() if before.get(source) != after.get(source)}
    if running is today:  # it takes today's routes from its step on
        changed &= {(old.name, step) for step in ("", *_before(old.spec, from_step))}
    if not changed:
        kept = set(gates_of(running, running.spec.by_name))
    else:
        steps = running.spec.by_name
        kept = set(_gates_on((running.name, steps[name]) for name in (from_step, *steps[from_step].bodies)))
    yield from (gate for gate in gates_of(today, everywhere) if gate not in kept)


def _gates_on(steps: Iterable[tuple[str, Step]]) -> Iterator[Gate]:
    return (Gate(workflow, step.name, each.by) for workflow, step in steps for each in (step.gate, step.ask) if each)


def _hashes(version: Version) -> dict[str, str]:
    return {name: spec.hash for name, spec in version.reached.items()}


def _routes(version: Version) -> dict[tuple[str, str], list[tuple[str, str]]]:
    """Return each step's ways out, in order, since the first branch that holds is taken.

    A value counts too, since it may be a branch's condition under another name.
    """
    routes = {(name, ""): [("start", spec.first.name)] for name, spec in version.reached.items()}
    for name, spec in version.reached.items():
        routes |= {(name, step.name): [(repr(step.value), "")] for step in spec.steps if step.kind == "value"}
        for edge in edges(spec):
            routes.setdefault((name, edge.source), []).append((edge.label, edge.target))
    return routes


def _before(spec: WorkflowSpec, step: str) -> set[str]:
    """Return the other steps from which a path leads to this one."""
    every_edge, found, frontier = edges(spec), {step}, {step}
    while frontier := {edge.source for edge in every_edge if edge.target in frontier} - found:
        found |= frontier
    return found - {step}
