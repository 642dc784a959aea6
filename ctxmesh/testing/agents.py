"""This module runs the functions that a test supplies as agents and tools."""

import asyncio
import inspect
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable
from copy import deepcopy
from functools import cache
from typing import Any

from ctxmesh import ndjson
from ctxmesh.engine.agents.replies import Result, ToolCall, error_result
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.kit import Agent, Call, Failed, Output, functions
from ctxmesh.kit.functions import Function
from ctxmesh.transport import finish
from ctxmesh.wire import plain

Supplied = Agent | Function


class NotSupplied(LookupError):
    """A run came to an agent or a tool for which the test gave no function."""


class Functions:
    """The agents and the tools that a test has supplied, and the calls that they have had."""

    def __init__(self) -> None:
        self.agents: dict[str, Supplied] = {}
        self.tools: dict[str, Function] = {}
        self.inputs: dict[str, list[Json]] = defaultdict(list)
        self.arguments: dict[str, list[Json]] = defaultdict(list)

    def call(self, name: str, call: Call) -> object:
        """Return what the agent's function ends with. Any exception but the kit's own is left to reach the test."""
        __tracebackhide__ = True
        if (agent := self.agents.get(name)) is None:
            supplied = ", ".join(self.agents) or "none"
            raise NotSupplied(f"The agent {name!r} was called, and has no function in `agents`, which has {supplied}.")
        if not callable(agent):
            raise TypeError(f"`agents[{name!r}]` is no function. To give a fixed answer, write `lambda input: …`.")
        self.inputs[name].append(deepcopy(call.request.input))
        if isinstance(agent, Agent):
            try:
                return finish(agent.decide(call, _run_without_suspending))
            except Refusal as refusal:
                return Failed(f"{name} refused the call. {refusal.message}")
        try:
            return _run(agent, (call.request.input, call) if _takes_call(agent) else (call.request.input,))
        except Failed as failure:
            return failure

    def use_tool(self, call: ToolCall) -> Result:
        __tracebackhide__ = True
        name = call["name"]
        if (tool := self.tools.get(name)) is None:
            raise NotSupplied(f"The tool {name!r} was called, and has no function in `tools`.")
        self.arguments[name].append(deepcopy(call["arguments"]))
        try:
            content = tool(**deepcopy(call["arguments"]))
            return Result(content=plain(_wait_for(content) if inspect.isawaitable(content) else content), isError=False)
        except Failed as failure:
            return error_result(FailureType.TOOL_ERROR, failure.message)


def _takes_call(function: Function) -> bool:
    """Tell whether the function needs a second argument. One with a default is its own, as in `lambda x, n=n: …`."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in that does not tell
        pass
    return False


def _run(function: Function, arguments: tuple[object, ...]) -> object:
    __tracebackhide__ = True
    if functions.streams(function):
        return _wait_for(functions.run(function, arguments, ndjson.discard))
    outcome = function(*arguments)
    outcome = _wait_for(outcome) if inspect.isawaitable(outcome) else outcome
    return outcome.value if isinstance(outcome, Output) else outcome


async def _run_without_suspending(function: Function, arguments: tuple[object, ...]) -> object:
    __tracebackhide__ = True
    return _run(function, arguments)


def _wait_for(awaitable: Awaitable[Any]) -> Any:
    """Await on a loop in another thread, since the test's own thread may be running one already."""

    async def wait() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wait(), _loop_for(os.getpid(), threading.current_thread())).result()


@cache
def _loop_for(process: int, waiter: threading.Thread) -> asyncio.AbstractEventLoop:
    """Return the loop that a thread waits on. It lasts, as an agent's client may keep connections that belong to it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandbox", daemon=True).start()
    return loop
