"""These functions start, fork, retry and signal workflows for a user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

from django.db import transaction

from apps.registry import catalogs
from apps.runs import idempotency, visibility
from apps.runs import services as runs
from apps.runs.models import Run
from apps.runs.runtime import engine
from ctxmesh.engine import control, workflow_requests
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.runs import Run as EngineRun
from ctxmesh.engine.store import load_run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.workflows import forks, retries, signals
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import WorkflowSpec


def start(terms: StartRequest, workflow: str | WorkflowSpec, input: Json, require_approval: bool = False) -> Run:
    """Start a stored workflow, given by its name, or an inline one."""
    terms.caller.require(terms.namespace, "run")
    catalog = catalogs.current(terms.namespace)
    request = workflow_requests.for_caller(catalog, terms.caller, workflow, input)
    return runs.start(terms, workflow_requests.for_review(request) if require_approval else request, catalog.revision)


def fork(caller: Caller, run_id: UUID, from_step: str, latest: bool = False, traceparent: str = "") -> Run:
    source = _load(runs.controllable(caller, run_id))
    request = forks.request_for(engine.env, caller, source, from_step, latest)
    with _locked(source):
        return _start_fork("fork", source, control.fork_terms(caller, source, traceparent), request, forks.link)


def retry(caller: Caller, run_id: UUID, traceparent: str = "") -> Run:
    """Go on from the run, or from its latest retry. If that is under way or has succeeded, return it."""
    store = engine.env.store
    source = retries.latest_attempt(store, caller, runs.controllable(caller, run_id).id)
    if not source.error:
        return visibility.run(caller, source.id)
    request = retries.request_for(engine.env, caller, source)
    with _locked(source):
        if (winner := retries.latest_attempt(store, caller, source.id)).id != source.id:  # of two requests at once
            return visibility.run(caller, winner.id)
        return _start_fork("retry", source, control.retry_terms(caller, source, traceparent), request, retries.link)


def signal(
    caller: Caller, run_id: UUID, name: str, payload: Json, idempotency_key: str | None = None, visit: int | None = None
) -> Run:
    """Send a signal. With `visit`, it is only for the run's own wait at that count of visits, and is never kept."""
    target = runs.controllable(caller, run_id)
    key = idempotency.KeyOnRun(caller.user_id, idempotency_key, target, [name, payload]) if idempotency_key else None

    def action(uow: UnitOfWork, run: EngineRun) -> None:
        if key is None or key.claim(uow):
            if visit is not None and not _waits_at(uow, run, name, visit):
                raise no_longer_waits()
            signals.send(uow, run, caller, name, payload)
            uow.writes.append(runs.audit_entry(caller, "signal", run, {"signal": name}).save)

    engine.on_run(target.id, action)
    return visibility.run(caller, run_id)


def no_longer_waits() -> Refusal:
    return Refusal(409, "conflict", "That step no longer waits, so no signal was sent.")


def spec_of(run: Run) -> WorkflowSpec:
    """Return the spec that the run of a workflow, or of a body, started with."""
    return engine.env.pin(run.pin_id).version(run.workflow_name).spec


def fork_steps(run: Run) -> list[str]:
    """Return the steps that a workflow's run can be forked from."""
    return list(forks.arrivals(engine.env, _load(run)))


def _waits_at(uow: UnitOfWork, run: EngineRun, name: str, visit: int) -> bool:
    """Tell whether that wait would take the signal. The store leaves out one whose time has run out."""
    return run.state.get("visits") == visit and uow.env.store.first_awaiting(run, name, uow.now) == run.id


@contextmanager
def _locked(source: EngineRun) -> Iterator[None]:
    """Lock the old run first: a start may lock its tenant, and the run's steps take that lock after their stream's."""
    with transaction.atomic():
        if not engine.env.store.lock_streams_of([source.id], wait=True):
            raise not_found("The run")
        yield


def _start_fork(
    verb: str, source: EngineRun, terms: StartRequest, request: RunRequest, link: Callable[[EngineRun, UUID], None]
) -> Run:
    run = runs.start(terms, request)
    engine.on_run(source.id, lambda uow, old: link(old, run.id))
    detail = {"fromStep": request.state["step"], "run": str(run.id)}
    runs.audit_entry(terms.caller, verb, source, detail).save()
    return run


def _load(run: Run) -> EngineRun:
    if (loaded := load_run(engine.env.store, run.id)) is None:
        raise not_found("The run")
    return loaded
