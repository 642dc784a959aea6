"""This module turns the callee's reply to a synchronous hop into its result.

No text of the callee's leaves here until it has been screened.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ctxmesh import jsontext, outages, redaction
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
    usage: Mapping[str, float] = field(default_factory=dict)

    def as_result(self) -> HopResult:
        """Return what to record of it while the hop goes on, which is only its usage."""
        return HopResult(502, None, usage=self.usage)


def refusing(refusal: Refusal) -> HopResult:
    return HopResult(refusal.status, refusal.body(), refusal.retry_after, refusal.code)


def upstream_failure(message: str, retry_after: int | None = None) -> HopResult:
    return refusing(Refusal(502, "upstream_failure", message, retry_after=retry_after))


def judge(
    agent: str,
    status: int,
    content: bytes,
    guardrails: Guardrails,
    retry_after: str | None = None,
    credential: str = "",
) -> HopResult | TransientFailure:
    """Return the result or the transient failure that a reply stands for.

    Only an output or a typed error goes back as the callee wrote it.
    """
    try:
        body = _without(credential, jsontext.loads(content))
    except jsontext.JsonError as fault:
        if status == 200:
            return upstream_failure(f"The reply of {agent} {fault}.")
        body = None
    used = usage.reported_in(body)
    if status in outages.BUSY_STATUSES | outages.UNAVAILABLE_STATUSES and not outages.names_failure(body):
        reason = WaitReason.AGENT_BUSY if status in outages.BUSY_STATUSES else WaitReason.AGENT_UNAVAILABLE
        cause = _describe(agent, status, body, guardrails)
        return TransientFailure(cause, reason, outages.retry_after(retry_after), used)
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
            return replace(upstream_failure(_describe(agent, status, body, guardrails)), usage=used)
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
                return f"{agent} {what}: {quote[: redaction.MAX_QUOTE_LENGTH]}"
    return f"{agent} {what}."


def _without(credential: str, body: Json) -> Json:
    """Keep a callee that quotes its request's headers from handing over its token or its secret."""
    if len(credential) >= redaction.MIN_DISTINCT_LENGTH:
        return redaction.without(credential, body)
    match body:
        case {"error": {"message": message} as error}:
            body = {**body, "error": {**error, "message": redaction.without(credential, message)}}
    return redaction.without(f"Bearer {credential}", body) if credential else body
