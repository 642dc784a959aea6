"""What a person can do to runs: start one, cancel it, and decide what it asks. The rules of who may are here too."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ctxmesh.engine import budgets, checks, preconditions, transitions
from ctxmesh.engine.agent_requests import for_agent
from ctxmesh.engine.outcomes import Decision, Origin, RunRequest, cancelled
from ctxmesh.engine.runs import ANY_EDITOR, Run, RunContext, labelled
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.workflows import planning
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.catalog import Catalog

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")


@dataclass(frozen=True)
class StartRequest:
    """Who wants a root run, where, and on what terms."""

    caller: Caller
    namespace: str
    scopes: Sequence[str] | None = None
    """By default, all that the caller has."""
    traceparent: str = ""
    conversation_id: str | None = None
    labels: Mapping[str, str] | None = None


def agent_request(
    catalog: Catalog, caller: Caller, input: Json, agent: str | None, team: str | None, plan: bool = False
) -> RunRequest:
    request = for_agent(catalog, preconditions.first_agent(catalog, caller, agent, team), input)
    return planning.as_planner(catalog, caller, request) if plan else request


def fork_terms(caller: Caller, source: Run, traceparent: str = "") -> StartRequest:
    """Return the terms of a fork. It keeps the old run's labels, and those of its scopes that the caller has."""
    scopes = [scope for scope in source.context.get("scopes", []) if scope in caller.scopes]
    return StartRequest(caller, source.namespace, scopes, traceparent, labels=source.context.get("labels"))


def retry_terms(caller: Caller, source: Run, traceparent: str = "") -> StartRequest:
    """Return the terms of a retry. It keeps the `conversationId`, under which agents may have a memory.

    If that names a conversation, and is not just a label, only the user who started a run in it may add another.
    """
    terms, is_label = fork_terms(caller, source, traceparent), source.conversation_id != str(source.stream_id)
    is_own = source.parent_id is None and source.user_id == caller.user_id
    return replace(terms, conversation_id=source.conversation_id) if is_label or is_own else terms


def start(uow: UnitOfWork, terms: StartRequest, request: RunRequest) -> Run:
    run = admit(uow, terms, request)
    transitions.launch(uow, run, request)
    return run


def admit(uow: UnitOfWork, terms: StartRequest, request: RunRequest) -> Run:
    """Add a root to the stream, for the caller to launch or hold."""
    caller, trace_id = terms.caller, None
    context = RunContext(scopes=list(dict.fromkeys(caller.scopes if terms.scopes is None else terms.scopes)))
    if unheld := [scope for scope in context["scopes"] if scope not in caller.scopes]:
        raise Refusal(403, "scope_not_held", f"The token does not have these scopes: {', '.join(unheld)}.")
    budgets.require_room_in_tenant(uow)
    if trace := _TRACEPARENT.fullmatch(terms.traceparent.strip()):
        trace_id, context["parent_span"], context["trace_flags"] = trace.groups()
    origin = Origin(caller.user_id, caller.username, context | labelled(terms.labels), trace_id, terms.conversation_id)
    return transitions.create_root(uow, request, origin)


def cancel(uow: UnitOfWork, run: Run, caller: Caller) -> bool:
    """Cancel the run and all below it. Return False if it had ended already."""
    if run.is_final:
        return False
    transitions.apply(uow, run, cancelled(f"{caller.username} cancelled it."))
    return True


def decide(
    uow: UnitOfWork,
    run: Run,
    caller: Caller,
    approve: bool,
    action_id: str | None = None,
    reason: str = "",
    output: Json = None,
) -> Json:
    """Decide what the run asks, and return the question. With `action_id`, it must be the one that the person saw."""
    if (action := run.action) is None:
        raise Refusal(409, "not_awaiting_action", f"The run waits for no decision: it is {run.status}.")
    if transitions.overdue(uow, run) or (run.due_at and run.due_at <= uow.now):
        raise Refusal(409, "not_awaiting_action", "The run waits for no decision: its time has run out.")
    if action_id not in (None, action["id"]):
        raise Refusal(409, "not_awaiting_action", "That has been decided, and the run now asks something else.")
    if run.approver == "editor" and (run.user_id == caller.user_id or not caller.can_edit(run.namespace)):
        raise Refusal(403, "forbidden", "This takes an editor who is not the run's owner.")
    if run.approver == ANY_EDITOR and not caller.can_edit(run.namespace):
        raise Refusal(403, "forbidden", "This takes an editor. With `by: owner` the run's owner could decide it.")
    if approve and action["kind"] == "input":
        if faults := checks.mismatches(uow, action["schema"], output, ("output",)):
            raise invalid("The answer does not fit the question's schema", faults)
    elif output is not None:
        why = "this is an approval, which cannot change what will run" if approve else "a denial gives no answer"
        raise invalid("The decision is not valid", [Fault(("output",), f"should be left out: {why}")])
    transitions.decide(uow, run, Decision(approve, caller.username, reason, output))
    return action
