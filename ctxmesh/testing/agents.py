"""This module answers the engine's calls with a test's own functions, in the test's own thread."""

import asyncio
import inspect
import json
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any

from ctxmesh import access, jsontext, ndjson
from ctxmesh.engine.agent_requests import path_through, scopes_of
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Outage, Reply, Result, ToolCall, ToolCalls, ToolOutput, error_result
from ctxmesh.engine.agents.routing import ASK, DELEGATE, HAND_OFF
from ctxmesh.errors import Refusal, not_found
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.kit import Agent, Busy, Call, Failed, Identity, Later, Output, functions
from ctxmesh.kit.functions import Function
from ctxmesh.transport import finish
from ctxmesh.wire import AgentReply, AgentRequest, plain

Supplied = Agent | Function


class NotSupplied(LookupError):
    """A run came to an agent or a tool for which the test gave no function."""


class Functions:
    """The agents and the tools that a test has supplied, and the calls that they have had."""

    def __init__(self, complete: Callable[[Invocation, Reply], None]) -> None:
        """`complete` takes the late answer to a call."""
        self.agents: dict[str, Supplied] = {}
        self.tools: dict[str, Function] = {}
        self.inputs: dict[str, list[Json]] = defaultdict(list)
        self.arguments: dict[str, list[Json]] = defaultdict(list)
        self.complete = complete

    def answer(self, invocation: Invocation) -> Reply:
        __tracebackhide__ = True
        if invocation.tool:
            return ToolOutput(self._use_tool(invocation.tool))
        call = SandboxCall(self, invocation, invocation.body(), path_through(invocation.run))
        try:
            outcome = self.call(invocation.agent, call)
        except Busy as busy:
            return Outage(f"{invocation.agent} answered with the HTTP status {busy.status}.", busy.retry_after, True)
        return replies.Later() if isinstance(outcome, Later) else self.read(invocation, call.reply(outcome))

    def call(self, name: str, call: Call) -> object:
        """Return what the agent's function ends with. Any exception but the kit's own is left to reach the test."""
        __tracebackhide__ = True
        if (agent := self.agents.get(name)) is None:
            supplied = ", ".join(self.agents) or "none"
            raise NotSupplied(f"The agent {name!r} was called, and has no function in `agents`, which has {supplied}.")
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

    def read(self, invocation: Invocation, given: AgentReply) -> Reply:
        """Hold a reply to the protocol and its limits, as if it had come over the wire."""
        try:
            jsontext.check_limits(body := given.as_json())
            reply = replies.parse(body)
        except (jsontext.JsonError, replies.Malformed) as error:
            return replies.Failed(f"The reply of {invocation.agent} {error}.")
        if isinstance(reply, ToolCalls) and (model := invocation.spec.model) and model.mcp_servers:
            # No server is asked what it has, so whatever is not the platform's own tool is taken to be one of theirs.
            calls = [each if each["name"] in (DELEGATE, HAND_OFF, ASK) else _served(each) for each in reply.calls]
            return replace(reply, calls=calls)
        return reply

    def _use_tool(self, call: ToolCall) -> Result:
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


class SandboxCall(Call):
    """A `Call` that reaches the Sandbox in place of a launcher and the platform."""

    def __init__(self, functions: Functions, invocation: Invocation, body: Json, path: list[str]) -> None:
        run = invocation.run
        headers = {"Idempotency-Key": invocation.key, "traceparent": run.traceparent}
        headers |= {"X-Conversation-Id": run.conversation_id} if run.conversation_id else {}
        scopes, actors = scopes_of(invocation.catalog, run), tuple(f"{run.namespace}/{each}" for each in path[::-1])
        claims = {"sub": run.username, "aud": actors[0], "scope": " ".join(scopes), "run": str(run.id)}
        request = AgentRequest.model_validate(json.loads(jsontext.dumps(body)))
        super().__init__(request, headers, Identity(run.username, frozenset(scopes), actors, claims))
        self._functions, self._invocation, self._path = functions, invocation, path

    def complete(self, outcome: object) -> None:
        self._functions.complete(self._invocation, self._functions.read(self._invocation, self.reply(outcome)))

    def ask(self, peer: str, payload: Json) -> Json:
        reply = self._reach(peer, payload)
        if reply.error:
            raise Failed(f"{peer}: {reply.error.message}", reply.error.type)
        return reply.output

    async def aask(self, peer: str, payload: Json) -> Json:
        return self.ask(peer, payload)

    def send(self, peer: str, payload: Json, *, idempotency_key: str | None = None) -> str:
        self._reach(peer, payload)
        return f"message-{len(self._functions.inputs[peer])}"

    def _reach(self, peer: str, payload: Json) -> AgentReply:
        caller, callee = map(self._invocation.catalog.party, (self._path[-1], peer))
        if caller is None or callee is None:
            raise not_found(f"The agent {peer!r}")
        if denial := access.check_call(caller, callee):
            raise Refusal(403, denial.code, denial.message)
        body = {"input": plain(payload), "run": self.run.as_json()}
        call = SandboxCall(self._functions, self._invocation, body, [*self._path, peer])
        return call.reply(self._functions.call(peer, call))


def _served(call: ToolCall) -> ToolCall:
    return {**call, "server": "sandbox"}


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
