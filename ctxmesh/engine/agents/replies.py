"""This module lists the replies that one call to an agent or a tool can have, and parses a reply's body."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from ctxmesh import jsontext, outages
from ctxmesh.engine import usage
from ctxmesh.engine.usage import Usage
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json

MAX_TOOL_CALLS = 1024
MAX_NAME_LENGTH = 200


class Result(TypedDict):
    """The result of a tool call, as the agent is given it."""

    content: Json
    isError: bool
    code: NotRequired[str]


class ToolCall(TypedDict):
    """A tool call that an agent asked for, with how far it has come."""

    id: str
    name: str
    arguments: Json
    """An object, unless the agent got it wrong."""
    server: NotRequired[str]
    """The MCP server that has the tool."""
    approved: NotRequired[bool]
    key: NotRequired[str]
    """The `Idempotency-Key` under which it goes to its server."""
    child: NotRequired[int]
    """The position of the sub-run that serves it."""
    retry_of: NotRequired[str]
    """The sub-run that served it for an earlier attempt, and did not succeed."""
    result: NotRequired[Result]
    finished_at: NotRequired[str | None]
    """When its sub-run ended. Its result is taken only once the others of its turn have ended too."""


class ModelCall(TypedDict):
    """The record of a request that a model answered."""

    provider: str
    """`openai`, `azure`, `anthropic`, `google`, `mock`, or `compatible` for any other server."""
    model: str
    text: str
    finishReason: str
    """`stop`, `tool_calls`, `length`, `content_filter` or `error`."""
    usage: Json
    startedAt: str
    finishedAt: str
    echo: NotRequired[Json]
    """What the provider wants back with this turn: reasoning and signatures. It is opaque, and is never shown."""


class McpSession(TypedDict):
    """What a run has agreed on with an MCP server."""

    id: str | None
    version: str


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The base of every reply."""

    usage: Usage = field(default_factory=Usage)
    model_call: ModelCall | None = None
    """For a hosted agent, the request to its model that this reply comes from."""
    events: Sequence[tuple[str, Json]] = ()
    """The type and data of each event that the call adds to its run. They hold no text that a model wrote."""
    sessions: Mapping[str, McpSession | None] = field(default_factory=dict)
    """The run's session with each MCP server that the call went to."""


@dataclass(frozen=True)
class Done(Reply):
    """The agent gave its output."""

    output: Json


@dataclass(frozen=True)
class ToolCalls(Reply):
    """The agent wants tools called. With no calls, it only asks for another turn."""

    calls: list[ToolCall]
    state: Json = None


@dataclass(frozen=True)
class ToolOutput(Reply):
    """An MCP tool gave its result."""

    result: Result


@dataclass(frozen=True)
class Later(Reply):
    """The agent will post its answer."""


@dataclass(frozen=True)
class Outage(Reply):
    """The call failed in a way that may pass, so it is to be delivered again."""

    message: str
    retry_after: float | None = None
    busy: bool = False
    """The server asked for time, which it gets until the call's timeout."""
    attempted: bool = True
    """False if the call was held back, because the agent's latest calls have all failed so."""
    type: FailureType = FailureType.AGENT_ERROR
    """What it fails as, if it lasts too long."""
    status: int | None = None
    """The HTTP status, if a reply came."""


@dataclass(frozen=True)
class Pending(Reply):
    """The agent has a task under way. Ask for it again after so many seconds."""

    message: str
    seconds: float


@dataclass(frozen=True)
class Failed(Reply):
    """The call failed, and delivering it again would not help."""

    message: str
    type: FailureType = FailureType.AGENT_ERROR


@dataclass(frozen=True)
class TimedOut(Reply):
    """The call reached its deadline."""


class Malformed(ValueError):
    """A reply breaks the agent protocol. The message completes "The reply …"."""


def outage(status: int, message: str, retry_after: str | None = None) -> Outage | None:
    """Return the outage that an HTTP status stands for, if it is one."""
    if status not in outages.BUSY_STATUSES | outages.UNAVAILABLE_STATUSES:
        return None
    return Outage(message, outages.retry_after(retry_after), busy=status in outages.BUSY_STATUSES, status=status)


def error_result(code: str, message: str) -> Result:
    return Result(content=message, isError=True, code=code)


def parse(body: Json) -> Done | ToolCalls | Failed:
    """Return the reply that a JSON body stands for, or raise `Malformed`."""
    if not isinstance(body, dict):
        raise Malformed("is not a JSON object")
    used = _usage(body.get("usage") or {})
    if isinstance(error := body.get("error"), dict):
        type = FailureType(error["type"]) if error.get("type") in list(FailureType) else FailureType.AGENT_ERROR
        return Failed(str(error.get("message") or "The agent gave no reason."), type, usage=used)
    if calls := body.get("toolCalls"):
        if not isinstance(calls, list) or len(calls) > MAX_TOOL_CALLS:
            raise Malformed(f"should have a list of at most {MAX_TOOL_CALLS:,} as its toolCalls")
        return ToolCalls([tool_call(index, each) for index, each in enumerate(calls)], body.get("state"), usage=used)
    if "output" in body:
        return Done(body["output"], usage=used)
    raise Malformed("has none of output, toolCalls and error")


def tool_call(index: int, call: Json) -> ToolCall:
    match call:
        case {"id": str(id), "name": str(name)} if max(len(id), len(name)) <= MAX_NAME_LENGTH:
            return ToolCall(id=id, name=name, arguments=read_arguments(call.get("arguments", {})))
    raise Malformed(
        f"should give toolCalls[{index}] an id and a name, as strings of at most {MAX_NAME_LENGTH} characters"
    )


def read_arguments(arguments: Json) -> Json:
    """Return a tool call's arguments, parsed if they are JSON text, as models write them."""
    try:
        return jsontext.loads(arguments) if isinstance(arguments, str) else arguments
    except jsontext.JsonError:
        return arguments


def _usage(reported: Json) -> Usage:
    if not isinstance(reported, dict):
        raise Malformed("should give its usage as an object")
    for key in usage.FIELDS:
        if reported.get(key) is not None and not usage.is_valid(key, reported[key]):
            rule = "a number of US dollars" if key == "costUsd" else "a whole number"
            raise Malformed(f"should give usage.{key} as {rule} from 0")
    return Usage.from_json(reported)
