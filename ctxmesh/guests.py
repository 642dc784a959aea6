"""What a guest is shown. Each list here says what is let through, so a new field or event is hidden by default."""

from collections.abc import Collection

from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.roles import closed_to_guests

_OF_ANY_RUN = ("id", "namespace", "kind", "status", "rootRunId", "conversationId", "user", "labels", "createdAt")
_OF_A_ROOT = (
    *("workflow", "agent", "input", "output", "parentRunId", "spawnDepth"),
    *("handoffFromRunId", "handoffToRunId", "startedAt", "finishedAt"),
)
_OF_ANY_QUESTION = ("kind", "id", "by", "expiresAt")
_OF_THEIR_QUESTION = ("step", "tool", "arguments", "prompt", "input", "schema")
_OF_A_CONVERSATION = ("id", "namespace", "team", "activeAgent", "owner", "currentRunId", "labels", "createdAt")
_OF_A_MESSAGE = ("role", "agent", "content", "runId", "createdAt")
_OF_AN_EVENT = ("seq", "runId", "type", "at")
_OF_A_REQUEST = ("namespace", "agent", "team", "input", "scopes", "labels", "conversationId", "ifBusy")

EVENTS = {
    "status": ("status",),
    "transfer": ("from", "to", "toRunId"),
    "approval": ("kind", "id", "decision"),
    "delta": ("agent", "turn", "offset", "text"),
}
"""The types of event that a guest gets, each with the fields of its data."""

_FAILURES = {
    FailureType.TIMEOUT: "It took too long.",
    FailureType.CANCELLED: "It was cancelled, or it was not approved.",
    FailureType.BUDGET_EXCEEDED: "It reached a limit.",
    FailureType.GUARDRAIL_DENIED: "A content rule stopped it.",
}

# These speak only of the request and its sender. The others can name resources, quotas and faults in manifests.
_PLAIN_REFUSALS = {
    *("bad_request", "invalid", "invalid_input", "too_large", "method_not_allowed", "not_found"),
    *("unauthenticated", "forbidden", "scope_not_held", "rate_limited", "unavailable"),
    *("conversation_busy", "idempotency_conflict", "not_awaiting_action"),
}


def run(shown: Json) -> Json:
    """Return a guest's view of a run.

    Of one that agents started, which they meet only when it asks them, it is the question.
    """
    action, waiting_for = shown["requiresAction"], shown["waitingFor"]
    of_question = _OF_ANY_QUESTION + (_OF_THEIR_QUESTION if action and action["by"] == "owner" else ())
    seen = {
        **_only(shown, _OF_ANY_RUN + (() if shown["parentRunId"] or shown["senderRunId"] else _OF_A_ROOT)),
        "error": _error(shown["error"]),
        "requiresAction": action and _only(action, of_question),
        "waitingFor": waiting_for
        and {"reason": waiting_for["reason"], "message": "It is waiting, and needs nothing from you."},
    }
    return seen | {name: _without_errors(seen[name]) for name in ("output", "requiresAction") if name in seen}


def event(shown: Json) -> Json:
    """Return a guest's view of an event whose type is in `EVENTS`."""
    data = _only(shown["data"], EVENTS[shown["type"]])
    if error := shown["data"].get("error"):
        data["error"] = _error(error)
    return {**_only(shown, _OF_AN_EVENT), "data": data}


def conversation(shown: Json) -> Json:
    return _only(shown, _OF_A_CONVERSATION)


def message(shown: Json) -> Json:
    return _only(shown, _OF_A_MESSAGE)


def refusal(told: Refusal) -> Refusal:
    if told.code in _PLAIN_REFUSALS:
        return told
    return Refusal(told.status, told.code, "This cannot be done at present.", retry_after=told.retry_after)


def check_request(body: Json) -> None:
    """Refuse a start that asks for more than a plain run, such as a plan, which would show how the work is done."""
    for name, value in body.items():
        if value and name not in _OF_A_REQUEST:
            raise closed_to_guests(f"`{name}`")


def _error(error: Json) -> Json:
    return error and {"type": error["type"], "message": _FAILURES.get(error["type"], "It failed."), "node": None}


def _without_errors(value: Json) -> Json:
    """Mask the errors that a workflow has made data of: those of a `settled` map or parallel, and those it caught."""
    if isinstance(value, list):
        return [_without_errors(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"type", "message", "node"} and value["type"] in list(FailureType):
        return _error(value)
    return {name: _without_errors(each) for name, each in value.items()}


def _only(shown: Json, names: Collection[str]) -> dict[str, Json]:
    return {name: value for name, value in shown.items() if name in names}
