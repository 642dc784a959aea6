"""These functions start and fork workflows for a user."""

from uuid import UUID

from django.db import transaction

from apps.accounts import audit
from apps.registry import catalogs
from apps.runs import services as runs
from apps.runs.models import Run
from apps.runs.runtime import engine
from ctxmesh.engine import workflow_requests
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.pins import INLINE
from ctxmesh.engine.runs import Run as EngineRun
from ctxmesh.engine.workflows import forks
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import WorkflowSpec


def start(terms: StartRequest, workflow: str | WorkflowSpec, input: Json, require_approval: bool = False) -> Run:
    """Start a stored workflow, given by its name, or an inline one."""
    terms.caller.require(terms.namespace, "run")
    request = workflow_requests.for_caller(catalogs.current(terms.namespace), terms.caller, workflow, input)
    return runs.start(terms, workflow_requests.for_review(request) if require_approval else request)


def fork(caller: Caller, run_id: UUID, from_step: str, latest: bool = False, traceparent: str = "") -> Run:
    source = _load(runs.controllable(caller, run_id))
    request = forks.request_for(engine.env, caller, source, from_step, latest)
    scopes = [scope for scope in source.context.get("scopes", []) if scope in caller.scopes]
    with transaction.atomic():
        run = runs.start(
            StartRequest(caller, source.namespace, scopes, traceparent, labels=source.context.get("labels")), request
        )
        detail = {"fromStep": request.state["step"], "run": str(run.id)}
        audit.record(caller, "fork", source.namespace, f"Run/{source.id}", detail)
    return run


def spec_of(run: Run) -> WorkflowSpec:
    """Return the spec that a workflow's run started with."""
    return engine.env.pin(run.pin_id).specs[run.workflow or INLINE]


def fork_steps(run: Run) -> list[str]:
    """Return the steps that a workflow's run can be forked from."""
    return list(forks.arrivals(engine.env, _load(run)))


def _load(run: Run) -> EngineRun:
    return next(each for each in engine.env.store.load_runs([run.id]) if each.id == run.id)
