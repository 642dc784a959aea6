"""Hosted agents on the pure engine. Scripts stand in for the model and for the MCP server."""

from dataclasses import replace
from uuid import UUID

from ctxmesh.engine.agents import transcript
from ctxmesh.engine.agents.replies import ToolCalls, ToolOutput
from ctxmesh.engine.runs import timestamp
from ctxmesh.engine.usage import Usage
from tests.support import manifests

USAGE = Usage(10, 5, cost_usd=0.25)


def uses(*wanted, text=""):
    """Return a reply that calls tools. Each is the name of an MCP tool, or a built-in call as `delegate` gives."""
    calls = [{"name": each, "arguments": {}, "server": "crm"} if isinstance(each, str) else each for each in wanted]
    return ToolCalls([{"id": f"c{n}", **each} for n, each in enumerate(calls)], text)


def done(call):
    return ToolOutput({"content": f"{call.tool['name']} done", "isError": False})


class Hosted:
    """A hosted agent whose model gives these replies, one for each request in any run, and the last for ever.

    `tool` takes an `Invocation`, and returns a `Reply`, or None to leave the call in flight.
    """

    def __init__(self, local, name, *replies, tool=done, **spec):
        self.requests, self.tool_calls = [], []
        self._local, self._replies, self._tool = local, replies, tool
        local.apply(manifests.manifest("ModelRoute", "mock", None, {"providers": [{"provider": "mock", "model": "m"}]}))
        local.agent(name, self._answer, model={"routeRef": "mock"}, **spec)

    @property
    def used(self):
        return [each.tool["name"] for each in self.tool_calls]

    @property
    def results(self):
        """Those that the latest request showed the model: the code of each error, and the content of the others."""
        results = [call["result"] for turn in self.requests[-1].turns for call in turn["calls"]]
        return [each.get("code") or each["content"] for each in results]

    def _answer(self, call):
        if call.invocation.tool:
            self.tool_calls.append(call.invocation)
            return self._tool(call.invocation)
        reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
        self.requests.append(call.invocation)
        now, is_final = timestamp(self._local.runtime.now), not isinstance(reply, ToolCalls)
        record = {
            "provider": "mock",
            "model": "m",
            "usage": USAGE.as_json(),
            "startedAt": now,
            "finishedAt": now,
            "text": str(getattr(reply, "output", "")) if is_final else reply.state,
            "finishReason": "stop" if is_final else "tool_calls",
            "echo": {"reasoning": "private thoughts"},
        }
        return replace(reply, usage=USAGE, model_call=record)


def turns_of(local, run):
    return [each.data for each in transcript.records(local.store.turn_log(UUID(run["id"])))]
