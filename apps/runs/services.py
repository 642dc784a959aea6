"""What a user can do to runs. The API, the admin and the A2A server all come here."""

from contextlib import suppress
from uuid import UUID

from apps.accounts import audit
from apps.accounts.models import AuditEntry
from apps.registry import catalogs
from apps.runs import erasure, visibility
from apps.runs.models import Run, Stream
from apps.runs.runtime import engine
from ctxmesh.engine import control, runs
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller


def start_agent(
    terms: StartRequest, input: Json, agent: str | None = None, team: str | None = None, plan: bool = False
) -> Run:
    terms.caller.require(terms.namespace, "run")
    catalog = catalogs.current(terms.namespace)
    return start(terms, control.agent_request(catalog, terms.caller, input, agent, team, plan), catalog.revision)


def start(terms: StartRequest, request: RunRequest, revision: str | None = None) -> Run:
    """Start a root run for a caller whose right to do so has been checked, at that revision of the namespace."""

    def action(uow: UnitOfWork) -> runs.Run:
        return control.start(uow, terms, request)

    if stream_id := _conversation_of(terms):
        return Run.of(engine.on_stream(stream_id, action))
    return Run.of(engine.on_new_stream(terms.namespace, action, revision))


def controllable(caller: Caller, run_id: UUID) -> Run:
    """Return a run that the caller may control. A runner sees only their own, so it takes seeing it and the role."""
    run = visibility.run(caller, run_id)
    caller.require(run.namespace, "run")
    return run


def cancel(caller: Caller, run_id: UUID) -> Run:
    def action(uow: UnitOfWork, run: runs.Run) -> None:
        if control.cancel(uow, run, caller):
            uow.writes.append(audit_entry(caller, "cancel", run).save)

    engine.on_run(controllable(caller, run_id).id, action)
    return visibility.run(caller, run_id)


def decide(
    caller: Caller, run_id: UUID, approve: bool, action_id: str | None = None, reason: str = "", output: Json = None
) -> Run:
    def action(uow: UnitOfWork, run: runs.Run) -> None:
        question = control.decide(uow, run, caller, approve, action_id, reason, output)
        detail = {key: question[key] for key in ("kind", "step") if key in question}
        detail |= {"reason": reason} if reason else {}
        uow.writes.append(audit_entry(caller, "approve" if approve else "deny", run, detail).save)

    asking = visibility.run(caller, run_id, also=visibility.has_asked_its_owner)
    caller.require(asking.namespace, "run")
    engine.on_run(asking.id, action)
    return visibility.run(caller, run_id, also=lambda run: True)


def erase(caller: Caller, run_id: UUID) -> None:
    run = controllable(caller, run_id)
    if run.parent_id:
        raise Refusal(409, "not_a_root", f"A sub-run is erased with its root, which is run {run.root_id}.")
    erasure.erase(caller, run.stream_id, run.id)


def audit_entry(caller: Caller, action: str, run: runs.Run, detail: Json = None) -> AuditEntry:
    """Return an unsaved entry about a run. It says what the run was and whose, since it will outlive the run."""
    about = {"agent": run.agent, "workflow": run.workflow_name, "step": run.step, "owner": run.username}
    named = {key: name for key, name in about.items() if name}
    return audit.entry(caller, action, run.namespace, f"Run/{run.id}", named | (detail or {}))


def _conversation_of(terms: StartRequest) -> UUID | None:
    """Return the stream that a run is to join. A conversation id is only a label, unless it names a conversation."""
    with suppress(ValueError, Stream.DoesNotExist):
        stream = Stream.objects.get(id=UUID(terms.conversation_id or ""), conversation_owner_id__isnull=False)
        if (stream.namespace, stream.conversation_owner_id) != (terms.namespace, terms.caller.user_id):
            raise not_found("The conversation")
        return stream.id
    if terms.conversation_id and terms.caller.is_guest(terms.namespace):  # agents may keep a memory under any label
        raise not_found("The conversation")
    return None
