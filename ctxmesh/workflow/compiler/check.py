"""This module runs the compiler's passes in order. None stops the next, so that one verdict names every fault."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from threading import Lock
from weakref import WeakKeyDictionary

from cachetools import LRUCache, cached

from ctxmesh.errors import Fault
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.verdicts import Advice, Verdict
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.bodies import Layout
from ctxmesh.workflow.compiler.budget import budget_warnings
from ctxmesh.workflow.compiler.expressions import check_expressions
from ctxmesh.workflow.compiler.references import World, cycle_among, reference_faults, referenced_workflows
from ctxmesh.workflow.compiler.structure import structure_faults, structure_warnings

MAX_FAULTS = 500


def check_in_catalog(name: str | None, spec: WorkflowSpec, catalog: Catalog) -> Verdict:
    return check_workflow(name, spec, _world_of(catalog))


_worlds: WeakKeyDictionary[Catalog, World] = WeakKeyDictionary()


def _world_of(catalog: Catalog) -> World:
    if (world := _worlds.get(catalog)) is None:
        agents = {name: catalog.registry_of(name) for name in catalog.all(AgentSpec)}
        world = _worlds[catalog] = World(catalog.all(RegistrySpec), agents, catalog.all(WorkflowSpec))
    return world


def check_workflow(name: str | None, spec: WorkflowSpec, world: World) -> Verdict:
    """Return the verdict on a workflow. `name` is None for a spec that is not stored, which nothing can refer to."""
    if name is not None:
        world = replace(world, workflows={**world.workflows, name: spec})
    findings = _check_graph(spec, referenced_workflows(spec, world.workflows))
    faults = [*reference_faults(spec, world), *_inherited_faults(spec, world), *findings.faults]
    return Verdict(sorted(faults, key=_step_index), list(findings.warnings), status={"specHash": spec.hash})


def _hashes(spec: WorkflowSpec, referenced: Mapping[str, WorkflowSpec]) -> tuple[str, ...]:
    return spec.fingerprint, *(f"{name} {each.fingerprint}" for name, each in referenced.items())


def _size(verdict: Verdict) -> int:
    return 1 + len(verdict.faults) + len(verdict.warnings)


@cached(LRUCache(maxsize=20_000, getsizeof=_size), key=_hashes, lock=Lock())
def _check_graph(spec: WorkflowSpec, referenced: Mapping[str, WorkflowSpec]) -> Verdict:
    """Run the passes that need only the specs.

    Every apply checks every workflow of its namespace, so it is remembered.
    """
    layout, verdict = Layout(spec), Verdict()
    passes = (
        structure_faults(spec, layout),
        structure_warnings(spec, layout),
        budget_warnings(spec, referenced),
        check_expressions(spec, referenced, layout),
    )
    # A body that two steps share is checked for each, and may well have the same fault both times.
    seen: set[Fault | Advice] = set()
    for finding in chain(*passes):
        if finding in seen:
            continue
        seen.add(finding)
        if isinstance(finding, Advice):
            verdict.warnings.append(finding)
        elif len(verdict.faults) < MAX_FAULTS:
            verdict.faults.append(finding)
        else:
            verdict.faults.append(Fault(("spec",), f"has more faults than the {MAX_FAULTS} that are listed"))
            break
    return replace(verdict, warnings=verdict.warnings[:MAX_FAULTS])


def _inherited_faults(spec: WorkflowSpec, world: World) -> Iterator[Fault]:
    """Yield a fault for each step that leads to an unsound workflow, or to a cycle of references."""
    referenced = referenced_workflows(spec, world.workflows)
    unsound = {name: fault for name, each in referenced.items() if (fault := _first_fault(each, world))}
    if not unsound and not cycle_among(referenced):
        return
    for index, step in enumerate(spec.steps):
        if step.workflow_ref in referenced:
            first = referenced[step.workflow_ref]
            reached = {step.workflow_ref: first, **referenced_workflows(first, referenced)}
            at = ("spec", "steps", index, "workflowRef")
            if cycle := cycle_among(reached):
                yield Fault(at, f"leads to a cycle of workflow references: {' -> '.join(cycle)}")
            elif culprit := next((name for name in reached if name in unsound), None):
                yield Fault(at, f"leads to workflow {culprit!r}, which is unsound ({unsound[culprit]})")


def _first_fault(spec: WorkflowSpec, world: World) -> Fault | None:
    graph = _check_graph(spec, referenced_workflows(spec, world.workflows))
    return next(chain(reference_faults(spec, world), graph.faults), None)


def _step_index(fault: Fault) -> int:
    return next((part for part in fault.path[:3] if isinstance(part, int)), -1)
