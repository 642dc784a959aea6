"""Holding what goes into an agent, and what comes out, to its guardrails and its schema."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from apps.agents.replies import MAX_MESSAGE, Done, Failed, Outage, Pending, Reply, Result, ToolCalls, error_result
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import schemas
from ctxmesh.failures import FailureType
from ctxmesh.guardrails import Guardrails, Hit, Screening, Stage
from ctxmesh.jsontext import Json


@dataclass(frozen=True)
class Judged:
    """A reply that is fit to store."""

    reply: Reply
    hits: Sequence[Hit] = ()


def judge(reply: Reply, guardrails: Guardrails, output_schema: Json) -> Judged:
    """Everything that an agent writes is its output: also its tool calls, its state and its error message."""
    match reply:
        case Done(output):
            screening = guardrails.screen(output, "output")
            reply = replace(reply, output=screening.value)
        case Failed(message):
            screening = guardrails.screen(message, "output")
            reply = replace(reply, message=(screening.value or "")[:MAX_MESSAGE])
        case Outage(message) | Pending(message):  # the call goes on, whatever becomes of its explanation
            screening = guardrails.screen(message, "output")
            message = why_blocked(screening, "agent's explanation") if screening.blocked else screening.value
            return Judged(replace(reply, message=message[:MAX_MESSAGE]), screening.hits)
        case ToolCalls(calls, state):
            written = [[call["id"], call["name"], call["arguments"]] for call in calls]
            screening = guardrails.screen([state, *written], "output")
            if screening.hits and not screening.blocked:
                state, *written = screening.value
                for call, fields in zip(calls, written, strict=True):
                    call["id"], call["name"], call["arguments"] = fields
                reply = replace(reply, state=state)
        case _:
            return Judged(reply)
    usage = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
    if screening.blocked:
        reply = Failed(why_blocked(screening, "output"), FailureType.GUARDRAIL_DENIED, **usage)
    elif isinstance(reply, Done) and (fault := misfit(output_schema, reply.output)):
        reply = Failed(fault, FailureType.AGENT_ERROR, **usage)
    return Judged(reply, screening.hits)


def misfit(output_schema: Json, output: Json) -> str | None:
    if output_schema is not None and (faults := schemas.mismatches(output_schema, output, ("output",))):
        return f"The output does not fit its schema: {'; '.join(map(str, faults))}"[:MAX_MESSAGE]
    return None


def tool_result(tree: Tree, run: Run, result: Result) -> Result:
    screening = tree.catalog.guardrails(run.agent or "").screen(result["content"], "toolOutput")
    report(tree, run, "toolOutput", screening.hits)
    if screening.blocked:
        return error_result(FailureType.GUARDRAIL_DENIED, why_blocked(screening, "tool's output"))
    return {**result, "content": screening.value}


def history(guardrails: Guardrails, messages: Sequence[Json]) -> list[Json]:
    """It is input too. A message that would be blocked is left out, or it would block every later turn."""
    screenings = [(message, guardrails.screen(message["content"], "input")) for message in messages]
    return [{**message, "content": each.value} for message, each in screenings if not each.blocked]


def why_blocked(screening: Screening, what: str) -> str:
    rules = ", ".join(hit.rule for hit in screening.hits if hit.action == "block")
    return f"A guardrail blocked the {what}: {rules}."


def report(tree: Tree, run: Run, stage: Stage, hits: Sequence[Hit]) -> None:
    for hit in hits:
        tree.emit(run, "guardrail", {"agent": run.agent, "stage": stage, "rule": hit.rule, "action": hit.action})
