"""Drafts of workflow runs. Each refuses what could only stall or fail once it had started."""

from dataclasses import replace

from apps.runs import starting
from apps.runs.brief import Brief, pin_budget
from apps.runs.engine.outcomes import Draft
from apps.workflows import pins
from ctxmesh import schemas
from ctxmesh.errors import invalid
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import check_in_catalog
from ctxmesh.workflow.compiler.references import referenced_workflows
from ctxmesh.workflow.interpreter import beginning

EXECUTOR = "workflow"


def stored(catalog: Catalog, name: str, input: Json) -> Draft:
    starting.require_sound(catalog, WorkflowSpec, "workflow", name)
    return _pin(catalog, name, catalog.all(WorkflowSpec)[name], input)


def inline(catalog: Catalog, spec: WorkflowSpec, input: Json) -> Draft:
    if faults := check_in_catalog(None, spec, catalog).faults:
        raise invalid("The workflow is unsound", faults, "unsound")
    return _pin(catalog, pins.INLINE, spec, input)


def pinned(pin_id: str, name: str, spec: WorkflowSpec, input: Json) -> Draft:
    brief = Brief(pin=pin_id, budget=pin_budget(spec.budget), registry=spec.registry_ref)
    if spec.timeout_seconds:
        brief["timeout"] = spec.timeout_seconds
    state = dict(beginning(spec.first.name))
    return Draft("workflow", EXECUTOR, input, brief, workflow=name or None, spec_hash=spec.hash, state=state)


def nested(draft: Draft, spec: WorkflowSpec) -> Draft:
    """The same run, as a part of another. Unless it sets a budget, only those around it bind it."""
    if not spec.has_budget:
        del draft.brief["budget"]
    return draft


def delegated(catalog: Catalog, name: str, input: Json) -> Draft:
    return nested(stored(catalog, name, input), catalog.all(WorkflowSpec)[name])


def spec_of(brief: Brief, name: str | None) -> WorkflowSpec:
    return pins.load(brief["pin"]).specs[name or pins.INLINE]


def for_review(draft: Draft, spec: WorkflowSpec) -> Draft:
    """The same run, paused until a person has approved it."""
    return replace(draft, brief={**draft.brief, "reviewed": True}, gate=plan_approval(spec))


def plan_approval(spec: WorkflowSpec) -> dict[str, Json]:
    return {"kind": "plan_approval", "by": "owner", "plan": spec.written(), "specHash": spec.hash}


def check_input(spec: WorkflowSpec, input: Json) -> None:
    if spec.input_schema is not None and (faults := schemas.mismatches(spec.input_schema, input, ("input",))):
        raise invalid("The input does not fit the workflow's inputSchema", faults, "invalid_input")


def agents_of(spec: WorkflowSpec) -> list[str]:
    return list(dict.fromkeys(step.agent_ref for step in spec.steps if step.agent_ref and not step.body))


def _pin(catalog: Catalog, name: str, spec: WorkflowSpec, input: Json) -> Draft:
    check_input(spec, input)
    specs = {**referenced_workflows(spec, catalog.all(WorkflowSpec)), name: spec}
    for each in specs.values():
        for agent in agents_of(each):
            starting.require_endpoint(catalog, agent)
    return pinned(pins.store(specs), name, spec, input)
