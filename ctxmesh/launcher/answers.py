"""Judging the reply to a synchronous hop. The first launcher that sees it does so: the callee's, if it has one."""

from dataclasses import dataclass, field, replace

from ctxmesh import jsontext
from ctxmesh.envelope import MOST_TOKENS, Findings, Match
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType
from ctxmesh.guardrails import Guardrails
from ctxmesh.jsontext import Json

FINDINGS_HEADER = "X-A2A-Findings"
"""Marks what a launcher has judged. Screening it twice could find a pattern in a redaction's own mark."""


@dataclass(frozen=True)
class Answer:
    status: int
    content: bytes
    retry_after: str | None = None
    findings: Findings | None = field(default=None, kw_only=True)
    """None until it has been judged."""


def refusing(refusal: Refusal, findings: Findings | None = None) -> Answer:
    found = (findings or Findings()).model_copy(update={"failure": refusal.code})
    retry_after = None if refusal.retry_after is None else str(refusal.retry_after)
    return Answer(refusal.status, jsontext.dumps(refusal.body()), retry_after, findings=found)


def upstream_failure(message: str) -> Refusal:
    return Refusal(502, "upstream_failure", message)


def judge(agent: str, reply: Answer, guardrails: Json) -> Answer:
    """Only an output or a typed error goes back, and only once it has been screened."""
    policy = Guardrails.parse(guardrails or {})
    try:
        body = jsontext.loads(reply.content)
    except jsontext.JsonError as fault:
        if reply.status == 200:
            return refusing(upstream_failure(f"The reply of {agent} {fault}."))
        body = None
    match reply.status, body:
        case _, {"error": dict(error)} if reply.status == 200 or "type" in error:
            failure = error["type"] if error.get("type") in list(FailureType) else FailureType.AGENT_ERROR.value
            screening = policy.screen(str(error.get("message") or "The agent gave no reason."), "output")
            result = {"error": {"type": failure, "message": screening.value}}
        case (202, _) | (200, {"toolCalls": [_, *_]}):
            wish = "to answer later" if reply.status == 202 else "to call tools"
            return refusing(upstream_failure(f"{agent} wants {wish}, which takes a run. Send it with ?mode=async."))
        case 200, {"output": output}:
            failure, screening = None, policy.screen(output, "output")
            result = {"output": screening.value}
        case 200, _:
            return refusing(upstream_failure(f"The reply of {agent} has neither an output nor an error."))
        case 429 | 503, _:
            busy = upstream_failure(f"{agent} is busy ({reply.status}). Try again, or send it with ?mode=async.")
            return replace(refusing(busy), retry_after=reply.retry_after)
        case _:
            return refusing(upstream_failure(f"{agent} answered with the HTTP status {reply.status}."))
    usage = _usage(body.get("usage"))
    matches = [Match(rule=hit.rule, action=hit.action) for hit in screening.hits]
    findings = Findings.model_validate({"failure": failure, "matches": matches, **usage})
    if screening.blocked:
        rules = ", ".join(each.rule for each in matches if each.action == "block")
        return refusing(Refusal(403, "guardrail_denied", f"A guardrail blocked the output: {rules}."), findings)
    return Answer(reply.status, jsontext.dumps({**result, "usage": usage} if usage else result), findings=findings)


def _usage(usage: Json) -> dict[str, int]:
    counts = {key: usage.get(key) for key in ("inputTokens", "outputTokens")} if isinstance(usage, dict) else {}
    numbers = {key: count for key, count in counts.items() if isinstance(count, int | float)}
    return {key: int(count) for key, count in numbers.items() if 0 <= count <= MOST_TOKENS}
