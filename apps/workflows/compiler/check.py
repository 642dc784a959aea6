"""The passes, in order. None stops the next, so that one verdict names every fault."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from threading import Lock

from cachetools import LRUCache, cached

from apps.registry.verdicts import Advice, Verdict
from apps.workflows.compiler.expressions import check_expressions
from apps.workflows.compiler.flow import Flow
from apps.workflows.compiler.references import World, cycle_from, reference_faults, referenced_workflows
from apps.workflows.compiler.structure import structure_faults, structure_warnings
from apps.workflows.spec import WorkflowSpec
from ctxmesh.errors import Fault


def check_workflow(name: str | None, spec: WorkflowSpec, world: World) -> Verdict:
    """`name` is None for a spec that is not stored, which nothing can refer to."""
    if name is not None:
        world = replace(world, workflows={**world.workflows, name: spec})
    findings = _check_graph(spec, referenced_workflows(spec, world.workflows))
    faults = [*reference_faults(spec, world), *_inherited_faults(spec, world), *findings.faults]
    return Verdict(sorted(faults, key=_step_index), list(findings.warnings), status={"specHash": spec.hash})


def _hashes(spec: WorkflowSpec, referenced: Mapping[str, WorkflowSpec]) -> tuple[str, ...]:
    return spec.hash, *(f"{name} {each.hash}" for name, each in referenced.items())


@cached(LRUCache(maxsize=2048), key=_hashes, lock=Lock())
def _check_graph(spec: WorkflowSpec, referenced: Mapping[str, WorkflowSpec]) -> Verdict:
    """All that follows from specs alone. Every apply checks every workflow of its namespace, so it is remembered."""
    flow = Flow(spec)
    findings = [*structure_faults(spec), *structure_warnings(spec, flow), *check_expressions(spec, referenced, flow)]
    return Verdict(
        [each for each in findings if isinstance(each, Fault)], [each for each in findings if isinstance(each, Advice)]
    )


def _inherited_faults(spec: WorkflowSpec, world: World) -> Iterator[Fault]:
    """A step is unsound if any workflow that it leads to is."""
    reasons: dict[str, str | None] = {}
    for index, step in enumerate(spec.steps):
        name = step.workflow_ref
        if name is not None and name in world.workflows:
            if name not in reasons:
                reasons[name] = _why_unsound(name, world)
            if reason := reasons[name]:
                yield Fault(("spec", "steps", index, "workflowRef"), reason)


def _why_unsound(name: str, world: World) -> str | None:
    if cycle := cycle_from(name, world.workflows):
        return f"leads to a cycle of workflow references: {' -> '.join(cycle)}"
    spec = world.workflows[name]
    for culprit, each in {name: spec, **referenced_workflows(spec, world.workflows)}.items():
        faults = [
            *reference_faults(each, world),
            *_check_graph(each, referenced_workflows(each, world.workflows)).faults,
        ]
        if faults:
            through = "" if culprit == name else f", which {name!r} runs,"
            return f"workflow {culprit!r}{through} is unsound ({faults[0]})"
    return None


def _step_index(fault: Fault) -> int:
    return next((part for part in fault.path[:3] if isinstance(part, int)), -1)
