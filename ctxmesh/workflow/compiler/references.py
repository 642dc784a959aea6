"""This pass checks what a workflow names outside itself: its registry, its agents and other workflows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ctxmesh.errors import Fault
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.spelling import suggestion


@dataclass(frozen=True)
class World:
    """One namespace, as far as the compiler needs to know it."""

    registries: Collection[str]
    agents: Mapping[str, str | None]
    """The registry of each agent. Its own `outputSchema` types no step, since it can change during a run."""
    workflows: Mapping[str, WorkflowSpec]


def referenced_workflows(spec: WorkflowSpec, workflows: Mapping[str, WorkflowSpec]) -> dict[str, WorkflowSpec]:
    """Return those of `workflows` that `spec` leads to, at any depth."""
    found: dict[str, WorkflowSpec] = {}
    pending = [spec]
    while pending:
        for name in pending.pop().workflow_refs:
            if name not in found and name in workflows:
                found[name] = workflows[name]
                pending.append(found[name])
    return found


def cycle_among(workflows: Mapping[str, WorkflowSpec]) -> list[str]:
    """Return one cycle of references, or `[]`."""
    try:
        TopologicalSorter({name: spec.workflow_refs for name, spec in workflows.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def reference_faults(spec: WorkflowSpec, world: World) -> Iterator[Fault]:
    registry = spec.registry_ref
    if registry not in world.registries:
        yield Fault(("spec", "registryRef"), _missing("AgentRegistry", registry, world.registries))
    for index, step in enumerate(spec.steps):
        if step.agent_ref and step.body is None and (problem := _agent_problem(step.agent_ref, registry, world)):
            yield Fault(("spec", "steps", index, "agentRef"), problem)
        if step.workflow_ref and (problem := _workflow_problem(step.workflow_ref, registry, world)):
            yield Fault(("spec", "steps", index, "workflowRef"), problem)


def _agent_problem(name: str, registry: str, world: World) -> str | None:
    not_a_member = f"agent {name!r} is not a member of registry {registry!r}"
    if name not in world.agents:
        return f"{not_a_member}: {_missing('AgentDeployment', name, world.agents)}"
    actual = world.agents[name]
    if actual == registry or registry not in world.registries:
        return None
    if actual is None:
        return f"{not_a_member}; give it labels that the registry's memberSelector matches"
    return f"{not_a_member}, but of {actual!r}"


def _workflow_problem(name: str, registry: str, world: World) -> str | None:
    if name not in world.workflows:
        return _missing("Workflow", name, world.workflows)
    actual = world.workflows[name].registry_ref
    return None if actual == registry else f"workflow {name!r} belongs to registry {actual!r}, not to {registry!r}"


def _missing(kind: str, name: str, known: Collection[str]) -> str:
    return f"there is no {kind} {name!r} in this namespace{suggestion(name, known)}"
