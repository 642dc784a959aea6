"""Pinning a workflow, and requests for its runs. Pinning refuses what could only stall or fail once it had started."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ctxmesh import schemas
from ctxmesh.engine import preconditions
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.pins import INLINE, Pin
from ctxmesh.engine.runs import Run, RunContext, budget_of
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import check_in_catalog, referenced_workflows
from ctxmesh.workflow.interpreter import beginning

EXECUTOR = "workflow"


class WorkflowContext(RunContext, total=False):
    reviewed: bool
    """A person had to approve the workflow as a whole, and so must approve a fork of it."""
    retried_as: str
    """The run that has taken its work over: its retry, or the next attempt at its step. It is added later."""


def context_of(run: Run) -> WorkflowContext:
    return cast(WorkflowContext, run.context)


def for_caller(catalog: Catalog, caller: Caller, workflow: str | WorkflowSpec, input: Json) -> RunRequest:
    """Return the request for a root run of a stored workflow, given by name, or of an inline one. It can be costly."""
    preconditions.require_open(
        catalog, caller, WorkflowSpec, "workflow", workflow if isinstance(workflow, str) else INLINE
    )
    if isinstance(workflow, str):
        request = alone(pin_stored(catalog, workflow), workflow, input)
    else:
        for agent in agents_of(workflow):
            preconditions.require_direct(catalog, caller, agent)
        request = alone(pin_inline(catalog, workflow), INLINE, input)
    check_input(spec_of(request), input)
    return request


def pin_stored(catalog: Catalog, name: str) -> Pin:
    preconditions.require_sound(catalog, WorkflowSpec, "workflow", name)
    return _pin(catalog, name, catalog.all(WorkflowSpec)[name])


def pin_inline(catalog: Catalog, spec: WorkflowSpec) -> Pin:
    if faults := check_in_catalog(None, spec, catalog).faults:
        raise invalid("The workflow is unsound", faults, "unsound")
    return _pin(catalog, INLINE, spec)


def alone(pin: Pin, name: str, input: Json) -> RunRequest:
    """Return the request for a run that is held to its workflow's budget, or to the default one."""
    spec = pin.specs[name]
    context = RunContext(budget=budget_of(spec.budget), registry=spec.registry_ref)
    if spec.timeout_seconds:
        context["timeout"] = spec.timeout_seconds
    state = dict(beginning(spec.first.name))
    return RunRequest(
        "workflow", EXECUTOR, input, context, workflow=name or None, pin=pin, spec_hash=spec.hash, state=state
    )


def nested(pin: Pin, name: str, input: Json) -> RunRequest:
    """Return the request for a run that is part of another. Unless it sets a budget, only those around it bind it."""
    request = alone(pin, name, input)
    if not pin.specs[name].has_budget:
        del request.context["budget"]
    return request


def for_review(request: RunRequest) -> RunRequest:
    """Return the same request, to be paused until a person has approved it."""
    return replace(
        request, context=request.context | WorkflowContext(reviewed=True), gate=plan_approval(spec_of(request))
    )


def plan_approval(spec: WorkflowSpec) -> dict[str, Json]:
    return {"kind": "plan_approval", "by": "owner", "plan": spec.written(), "specHash": spec.hash}


def spec_of(request: RunRequest) -> WorkflowSpec:
    assert request.pin
    return request.pin.specs[request.workflow or INLINE]


def check_input(spec: WorkflowSpec, input: Json) -> None:
    if spec.input_schema is not None and (faults := schemas.mismatches(spec.input_schema, input, ("input",))):
        raise input_error(faults)


def input_error(faults: Sequence[Fault]) -> Refusal:
    return invalid("The input does not fit the workflow's inputSchema", faults, "invalid_input")


def agents_of(spec: WorkflowSpec) -> list[str]:
    return list(dict.fromkeys(step.agent_ref for step in spec.steps if step.agent_ref and not step.body))


def _pin(catalog: Catalog, name: str, spec: WorkflowSpec) -> Pin:
    specs = {**referenced_workflows(spec, catalog.all(WorkflowSpec)), name: spec}
    for each in specs.values():
        for nested_name in each.workflow_refs:
            if nested_name not in specs:  # its status says that it is sound, but this version cannot read that one
                preconditions.require_sound(catalog, WorkflowSpec, "workflow", nested_name)
        for agent in agents_of(each):
            preconditions.require_endpoint(catalog, agent)
    return Pin(specs)
