"""This module turns the callee's reply to a synchronous hop into its result.

No text of the callee's leaves here until it has been screened.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ctxmesh import jsontext, outages
from ctxmesh.engine import checks, usage
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType, WaitReason
from ctxmesh.guardrails import Guardrails, Hit
from ctxmesh.jsontext import Json

LAUNCHER_REFUSALS = {
    "invalid_envelope": 401,
    "cross_registry_denied": 403,
    "role_denied": 403,
    "caller_not_allowed": 403,
}
"""What the callee's launcher may refuse a call with. The caller is told the same."""
MAX_QUOTE_LENGTH = 500


@dataclass(frozen=True)
class HopResult:
    """The result of a hop: what the caller is told, and what is recorded on the run."""

    status: int
    body: Json
    retry_after: int | None = None
    failure: str | None = None
    """A refusal's code, or a failure's type."""
    hits: Sequence[Hit] = ()
    usage: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TransientFailure:
    """A delivery that failed in a way that may pass."""

    cause: str
    reason: WaitReason = WaitReason.AGENT_UNAVAILABLE
    retry_after: float | None = None


def refusing(refusal: Refusal) -> HopResult:
    return HopResult(refusal.status, refusal.body(), refusal.retry_after, refusal.code)


def upstream_failure(message: str, retry_after: int | None = None) -> HopResult:
    return refusing(Refusal(502, "upstream_failure", message, retry_after=retry_after))


def judge(
    agent: str, status: int, content: bytes, guardrails: Guardrails, retry_after: str | None = None
) -> HopResult | TransientFailure:
    """Return the result or the transient failure that a reply stands for.

    Only an output or a typed error goes back as the callee wrote it.
    """
    try:
        body = jsontext.loads(content)
    except jsontext.JsonError as fault:
        if status == 200:
            return upstream_failure(f"The reply of {agent} {fault}.")
        body = None
    if status in outages.BUSY_STATUSES | outages.UNAVAILABLE_STATUSES and not outages.names_failure(body):
        reason = WaitReason.AGENT_BUSY if status in outages.BUSY_STATUSES else WaitReason.AGENT_UNAVAILABLE
        return TransientFailure(_describe(agent, status, body, guardrails), reason, outages.retry_after(retry_after))
    match status, body:
        case _, {"error": dict(error)} if status == 200 or "type" in error:
            failure = error["type"] if outages.names_failure(body) else FailureType.AGENT_ERROR.value
            screened = guardrails.screen(str(error.get("message") or "The agent gave no reason."), "output")
            result = {"error": {"type": failure, "message": screened.value}}
        case (202, _) | (200, {"toolCalls": [_, *_]}):
            wish = "to answer later" if status == 202 else "to call tools"
            return upstream_failure(f"{agent} wants {wish}, which takes a run. Send it with ?mode=async.")
        case 200, {"output": output}:
            failure, screened = None, guardrails.screen(output, "output")
            result = {"output": screened.value}
        case 200, _:
            return upstream_failure(f"The reply of {agent} has neither an output nor an error.")
        case _, {"error": {"code": str(code)}} if LAUNCHER_REFUSALS.get(code) == status:
            return refusing(Refusal(status, code, _describe(agent, status, body, guardrails)))
        case _:
            return upstream_failure(_describe(agent, status, body, guardrails))
    used = _usage(body.get("usage"))
    if screened.blocked:
        answer = refusing(Refusal(403, "guardrail_denied", checks.why_blocked(screened, "output")))
    else:
        answer = HopResult(status, {**result, "usage": used} if used else result, failure=failure)
    return replace(answer, hits=screened.hits, usage=used)


def _describe(agent: str, status: int, body: Json, guardrails: Guardrails) -> str:
    what = f"is busy ({status})" if status in outages.BUSY_STATUSES else f"answered with the HTTP status {status}"
    match body:
        # A launcher's refusal. An agent could write the same, so it is screened like any other text.
        case {"error": {"code": str(), "message": str(message)}}:
            if quote := guardrails.screen(message, "output").value:
                return f"{agent} {what}: {quote[:MAX_QUOTE_LENGTH]}"
    return f"{agent} {what}."


def _usage(reported: Json) -> dict[str, float]:
    given = reported if isinstance(reported, dict) else {}
    valid = {key: given[key] for key in usage.FIELDS if usage.is_valid(key, given.get(key))}
    return {key: value if key == "costUsd" else int(value) for key, value in valid.items()}
