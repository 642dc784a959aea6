"""One call to an agent or a tool, as plain data, and the check of its reply. Both are used outside any transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import NotRequired, TypedDict

from ctxmesh import jsontext, schemas
from ctxmesh.engine import checks, ids
from ctxmesh.engine.agents.replies import (
    Done,
    Failed,
    McpSession,
    ModelCall,
    Outage,
    Pending,
    Reply,
    ToolCall,
    ToolCalls,
)
from ctxmesh.engine.checks import MAX_MESSAGE
from ctxmesh.engine.effects import Work
from ctxmesh.engine.runs import Run
from ctxmesh.engine.usage import Usage
from ctxmesh.failures import FailureType
from ctxmesh.guardrails import Guardrails, Hit
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


class Turn(TypedDict):
    """A reply that asked for tools."""

    state: Json
    calls: list[ToolCall]
    model_call: NotRequired[ModelCall]
    taken_over: NotRequired[bool]
    """It is a copy of a turn of an earlier attempt."""


@dataclass(frozen=True)
class Screened:
    """A reply that is fit to store, with the guardrail rules that it matched."""

    reply: Reply
    hits: Sequence[Hit] = ()


@dataclass(frozen=True)
class Invocation(Work):
    run: Run
    agent: str
    spec: AgentSpec
    catalog: Catalog
    key: str
    """The name of this call, which is the same each time that it is delivered."""
    until: float
    """The call's deadline, as a Unix time."""
    input: Json = None
    output_schema: Json = None
    checks_output: bool = True
    """False where the executor judges the output itself, as a planner's does."""
    history: Sequence[Json] = ()
    tools: Sequence[Json] = ()
    turns: Sequence[Turn] = ()
    """For a hosted agent all the earlier turns, and for any other the last."""
    extras: Mapping[str, Json] = field(default_factory=dict)
    """Further fields of the body, such as a planner's `agents`."""
    tool: ToolCall | None = None
    """The call to an MCP server that is to be made, in place of one to the agent."""
    needs_price: bool = False
    """Whether a `maxCostUsd` binds the run, so that a model with no known price may not be called."""
    is_last_try: bool = False
    """Whether the run fails if the agent is unavailable now."""
    requests: list[Usage] = field(default_factory=list, init=False, compare=False)
    """The driver adds the usage of each request to a model, however that ends."""

    @property
    def usage(self) -> Usage:
        return sum(self.requests, Usage())

    def body(self) -> Json:
        last = self.turns[-1] if self.turns else Turn(state=None, calls=[])
        results = [{"id": each["id"], "name": each["name"], **each["result"]} for each in last["calls"]]
        optional = {
            "outputSchema": self.output_schema,
            "history": self.history or None,
            "tools": self.tools or None,
            "state": last["state"],
            "toolResults": results or None,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"input": self.input, "run": lineage(self.run), **given, **self.extras}

    @property
    def sessions(self) -> Mapping[str, McpSession | None]:
        return dict(self.run.state.get("sessions", {}))

    @property
    def traceparent(self) -> str:
        """The trace context that names a tool call's own span, or else the run's."""
        own = self.run.traceparent
        return own.replace(f"-{self.run.span_id}-", f"-{ids.span_id(self.run.id, self.key)}-") if self.tool else own

    @property
    def reply_check(self) -> "ReplyCheck":
        return ReplyCheck(self.catalog.guardrails(self.agent), self.output_schema if self.checks_output else None)


def lineage(run: Run) -> Json:
    """Return the `run` field of the body that an agent is sent."""
    parent_id = run.parent_id and str(run.parent_id)
    ids = {"id": str(run.id), "rootRunId": str(run.root_id), "parentRunId": parent_id}
    return {**ids, "spawnDepth": run.depth, "operationId": run.operation_id}


def schema_error(output_schema: Json, output: Json) -> str | None:
    if output_schema is None:
        return None
    return checks.schema_error(schemas.mismatches(output_schema, output, ("output",)))


@dataclass(frozen=True)
class ReplyCheck:
    """Holds a reply to its agent's guardrails and schema. All that an agent writes is its output, also its errors."""

    guardrails: Guardrails
    output_schema: Json

    def is_cheap(self, reply: Reply) -> bool:
        if self.output_schema is None and not self.guardrails.applies_to("output"):
            return True
        text = jsontext.dumps(_written(reply))
        size = len(text) + len(reply.model_call["text"] if reply.model_call else "")
        fits_cheaply = self.output_schema is None or schemas.is_cheap(jsontext.dumps(self.output_schema), text)
        return fits_cheaply and self.guardrails.is_cheap(size)

    def apply(self, reply: Reply) -> Screened:
        if not isinstance(reply, Done | Failed | Outage | Pending | ToolCalls):
            return Screened(reply)
        screening = self.guardrails.screen(_written(reply), "output")
        if (model_call := reply.model_call) and self.guardrails.applies_to("output"):
            # The same text is in the reply, whose hits are the ones that count.
            text = self.guardrails.screen(model_call["text"], "output")
            if isinstance(reply, Done) and not isinstance(reply.output, str) and screening.value != reply.output:
                # A pattern can match a whole field of the output, and nothing in the text that it was read from.
                text = replace(text, value=jsontext.dumps(screening.value).decode())
            is_withheld = text.blocked or screening.blocked
            reply = replace(reply, model_call={**model_call, "text": "" if is_withheld else text.value})
        match reply:
            case Outage() | Pending() if screening.blocked:  # the call goes on, whatever becomes of its explanation
                reply = replace(reply, message=checks.why_blocked(screening, "agent's explanation"))
            case _ if screening.blocked:
                reply = _failed(reply, checks.why_blocked(screening, "output"), FailureType.GUARDRAIL_DENIED)
            case Failed() | Outage() | Pending():
                reply = replace(reply, message=screening.value[:MAX_MESSAGE])
            case Done() if error := schema_error(self.output_schema, screening.value):
                reply = _failed(reply, error, FailureType.AGENT_ERROR)
            case Done():
                reply = replace(reply, output=screening.value)
            case ToolCalls(calls):
                state, *written = screening.value
                pairs = zip(calls, written, strict=True)
                calls = [{**call, "id": id, "name": name, "arguments": given} for call, (id, name, given) in pairs]
                reply = replace(reply, calls=calls, state=state)
        return Screened(reply, screening.hits)


def _failed(reply: Reply, message: str, type: FailureType) -> Failed:
    """Return a failure in place of the reply. What the call has used and done still counts."""
    return Failed(message, type, **{each.name: getattr(reply, each.name) for each in fields(Reply)})


def _written(reply: Reply) -> Json:
    match reply:
        case Done(output):
            return output
        case Failed(message) | Outage(message) | Pending(message):
            return message
        case ToolCalls(calls, state):
            return [state, *([call["id"], call["name"], call["arguments"]] for call in calls)]
    return None
