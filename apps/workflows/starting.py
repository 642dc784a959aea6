"""Starting a workflow for a user."""

from apps.runs import starting
from apps.runs.engine.outcomes import Draft
from apps.runs.models import Run
from apps.runs.starting import Order
from apps.workflows import drafts
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec


def start_workflow(order: Order, workflow: str | WorkflowSpec, input: Json, require_approval: bool = False) -> Run:
    """A stored workflow by its name, or an inline one."""

    def draft_for(catalog: Catalog) -> Draft:
        draft, spec = draft_workflow(catalog, order.caller, workflow, input)
        return drafts.for_review(draft, spec) if require_approval else draft

    return starting.start(order, draft_for)


def draft_workflow(
    catalog: Catalog, caller: Caller, workflow: str | WorkflowSpec, input: Json
) -> tuple[Draft, WorkflowSpec]:
    if isinstance(workflow, str):
        return drafts.stored(catalog, workflow, input), catalog.all(WorkflowSpec)[workflow]
    require_direct(catalog, caller, workflow)
    return drafts.inline(catalog, workflow, input), workflow


def require_direct(catalog: Catalog, caller: Caller, spec: WorkflowSpec) -> None:
    for agent in drafts.agents_of(spec):
        if catalog.get(AgentSpec, agent):
            starting.require_direct(catalog, caller, agent)
