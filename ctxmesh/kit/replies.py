"""This module holds what an agent's function can return, yield or raise, other than a plain output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeGuard, TypeVar

from pydantic import TypeAdapter

from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.wire import AgentReply, ToolCall, plain

T = TypeVar("T")


class Tools:
    """Return this to call tools. The function is then called again, with `call.tool_results` and `call.state`."""

    def __init__(self, *calls: ToolCall, state: Json = None) -> None:
        if not calls:
            raise ValueError("Tools needs at least one call.")
        self.calls = calls
        self.state = state


@dataclass(frozen=True)
class Output(Generic[T]):
    """Yield this to end a generator with an output that would be taken for live text: a string, or None."""

    value: T


class Later:
    """Return this to answer later, with `call.complete`. The run waits, and holds no worker meanwhile."""


class Failed(Exception):
    """Raise this to fail the run with a type that a workflow's `catch` can route on."""

    def __init__(self, message: str, type: FailureType | str = FailureType.AGENT_ERROR) -> None:
        super().__init__(message)
        self.message = message
        self.type = FailureType(type)


class Busy(Exception):
    """Raise this to be called again later, at the cost of no retry."""

    status = 429

    def __init__(self, retry_after: int = 1) -> None:
        super().__init__(f"Call again in {retry_after} s.")
        self.retry_after = retry_after


class Unavailable(Busy):
    """Raise this like `Busy`, when something that the agent needs is down."""

    status = 503


def delegate_to(sub_agent: str, task: Json) -> ToolCall:
    """Ask a member of the team, and get its output back."""
    return ToolCall(name="delegate_to", arguments={"sub_agent": sub_agent, "task": plain(task)})


def handoff_to(target_agent: str, summary: str | None = None, *, include_history: bool = True) -> ToolCall:
    """Give the conversation to another member for good."""
    arguments = {"target_agent": target_agent, "include_history": include_history}
    return ToolCall(name="handoff_to", arguments={**arguments, "summary": summary} if summary else arguments)


def ask_person(question: str, schema: Json = None) -> ToolCall:
    """Pause the run until a person has answered, with text or with a value that fits `schema`.

    The schema is a JSON Schema, or a type that pydantic knows.
    """
    if schema is None:
        return ToolCall(name="ask_person", arguments={"question": question})
    schema = schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema()
    return ToolCall(name="ask_person", arguments={"question": question, "schema": schema})


def are_tool_calls(outcome: object) -> TypeGuard[Sequence[ToolCall]]:
    """Tell whether a function gave a list of tool calls, which stands for `Tools`. An empty list is an output."""
    return isinstance(outcome, list | tuple) and bool(outcome) and all(isinstance(each, ToolCall) for each in outcome)


def reply_for(outcome: object) -> AgentReply:
    """Return the protocol's reply for what a function returned or raised.

    Tool calls with no id of their own are numbered.
    """
    match outcome:
        case Failed():
            return AgentReply.failure(outcome.type, outcome.message)
        case ToolCall():
            return reply_for(Tools(outcome))
        case _ if are_tool_calls(outcome):
            return reply_for(Tools(*outcome))
        case Tools(calls=calls, state=state):
            numbered = [each.model_copy(update={"id": each.id or f"call-{n}"}) for n, each in enumerate(calls, 1)]
            return AgentReply(tool_calls=numbered, state=plain(state))
    return AgentReply(output=plain(outcome))
