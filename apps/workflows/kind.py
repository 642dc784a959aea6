"""The Workflow resource, and the compiler's view of a namespace."""

from threading import Lock

from cachetools import LRUCache, cached

from apps.registry.kinds import Kind
from apps.workflows.models import Workflow
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.status import Status
from ctxmesh.specs.verdicts import Verdict
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import AgentFacts, World, check_workflow


class WorkflowStatus(Status):
    spec_hash: str | None = None
    """A digest of the spec, which each run pins when it starts."""


def check(name: str | None, spec: WorkflowSpec, catalog: Catalog) -> Verdict:
    return check_workflow(name, spec, _world(catalog))


@cached(LRUCache(maxsize=8), lock=Lock())
def _world(catalog: Catalog) -> World:
    agents = {
        name: AgentFacts(catalog.registry_of(name), spec.runtime.output_schema)
        for name, spec in catalog.all(AgentSpec).items()
    }
    return World(catalog.all(RegistrySpec), agents, catalog.all(WorkflowSpec))


WORKFLOW = Kind(
    "Workflow",
    "workflows",
    "wf",
    Workflow,
    WorkflowSpec,
    check,
    status=WorkflowStatus,
    columns=(("Registry", ".spec.registryRef"),),
)
