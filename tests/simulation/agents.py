"""The campaign's scripted agents, at the other end of a network that delays and loses calls and replies."""

import asyncio
import json
from dataclasses import replace
from functools import partial
from itertools import count

from ctxmesh import jsontext
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.replies import Later, Outage, ToolOutput
from ctxmesh.engine.usage import Usage
from tests.chaos.cast import Script
from tests.chaos.clerk import Office

_MODEL_CALL = dict.fromkeys(("provider", "model", "text", "finishReason", "usage", "startedAt", "finishedAt"), "")


class Agents:
    def __init__(self, outside, chance, api):
        self.script = Script()
        self.office = Office(self.script.ledger)
        self._outside, self._chance, self._api, self._sessions = outside, chance, api, count()
        self._answered = set()

    async def perform(self, call, wait_for):
        return call.reply_check.apply(await wait_for(self._exchange(call)))

    async def _exchange(self, call):
        """A call that has been sent arrives, whatever becomes of its worker."""
        if self._chance.happens("call.refused"):
            return Outage("There is no connection.")
        if call.spec.model and not call.tool:  # the estimate that counts if the call is aborted
            call.requests.append(Usage(input_tokens=1))
        answer = asyncio.get_running_loop().create_future()
        self._outside.call_later(self._chance.latency("call.late"), self._receive, call, answer)
        return await answer

    def _receive(self, call, answer):
        reply = (self._file if call.tool else self._complete if call.spec.model else self._invoke)(call)
        if reply:
            reply = Outage("The connection closed.") if self._chance.happens("reply.lost") else reply
            seconds = self._chance.latency("call.late") * (1 if call.agent == "steady" else 4)
            if call.key in self._answered:  # so that a worker which thaws may find its call in another's hands
                seconds = self._chance.dice.choice([seconds, self._chance.long_while()])
            self._answered.add(call.key)
            self._outside.call_later(seconds, lambda: answer.done() or answer.set_result(reply))

    def _invoke(self, call):
        reply = self.script.deliver(call.agent, _as_sent(replace(call, tools=()).body()), call.key, call.until)
        if reply is None:
            return None if call.agent == "stuck" else replies.outage(429, "It is busy.", "0")
        reply = replies.parse(_as_sent(reply))
        if call.agent != "late":
            return reply
        self._api.in_background(partial(self._api.answer_late, call.run.id, call.key, reply), tolerate=(409,))
        return Later()

    def _complete(self, call):
        """Answer for the hosted agent's model."""
        results = [each.get("result", {}).get("content") for turn in call.turns for each in turn["calls"]]
        has_asked_last = bool(call.turns) and call.turns[-1]["calls"][0]["id"].startswith(call.run.span_id)
        body = _as_sent({"input": call.input, "results": results})
        reply = self.office.reply(str(call.run.id), call.until, body, len(call.turns), has_asked_last)
        if "error" in reply:
            return replies.parse(reply)
        record = {
            "usage": Usage(input_tokens=1, cached_input_tokens=1),
            "model_call": _MODEL_CALL,
            "sessions": self._session(call),
        }
        if "output" in reply:
            return replies.Done(_as_sent(reply["output"]), **record)
        calls = [
            {"id": f"{call.run.span_id}-{sheet}", "name": "file", "arguments": {"sheet": sheet}, "server": "archive"}
            for sheet in reply["sheets"]
        ]
        return replies.ToolCalls(calls, **record)

    def _file(self, call):
        sessions, sheet = self._session(call), call.tool["arguments"]["sheet"]
        receipt = self.office.file(str(call.run.id), call.until, sheet, call.key, sessions["archive"]["id"])
        return ToolOutput({"content": receipt, "isError": False}, sessions=sessions)

    def _session(self, call):
        return call.sessions or {"archive": {"id": str(next(self._sessions)), "version": "1"}}


def _as_sent(value):
    return json.loads(jsontext.dumps(value))
