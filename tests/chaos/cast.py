"""The scripted agents of a campaign. They keep a ledger of every call that reaches them."""

import asyncio
import random
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import jwt
from aiohttp import web

from tests.chaos.line import Line

DELEGATES = {
    "foreman": ["steady", "slow", "faulty", "late"],
    "lead": ["slow", "busy", "scarce", "foreman", "errand"],
    "front": ["slow", "foreman"],
    "back": ["slow", "late"],
}
PARTNERS = {"front": "back", "back": "front"}


@dataclass(frozen=True, slots=True)
class Delivery:
    key: str
    lease: int
    """When its run token ends. A call that is claimed again gets its whole time again, so this orders the claims."""
    body: dict
    reply: dict | None
    """None if the agent said that it was busy, or never answers."""


class Script:
    """`ledger[run id][turn]` lists the deliveries of one call. An output's `receipt` is its index in that list."""

    def __init__(self):
        self.ledger = defaultdict(lambda: defaultdict(list))
        self._tries = defaultdict(list)

    def deliveries(self, body):
        return self.ledger[body["run"]["id"]][body.get("state", 0)]

    def deliver(self, agent, body, key, lease, may_be_busy=True):
        """Enter a call in the ledger, and return the agent's reply if it has one."""
        run, earlier = body["run"], self.deliveries(body)
        body.pop("tools", None)
        tries = self._tries[run["parentRunId"], agent, body["input"]["n"]]
        if run["id"] not in tries:
            tries.append(run["id"])
        silent = agent == "stuck" or (agent == "busy" and may_be_busy and not earlier)
        reply = None if silent else {**_reply(agent, body, tries.index(run["id"])), "usage": {"inputTokens": 1}}
        if reply and "output" in reply:
            reply["output"]["receipt"] = len(earlier)
        earlier.append(Delivery(key, lease, body, reply))
        return reply


class Cast(Script):
    """The script, played over HTTP."""

    def __init__(self, agents, url):
        super().__init__()
        self.repeated_at = 0
        """When a call that had been answered last came again."""
        self._agents, self._url = agents, url
        self._completions = set()

    def endpoint(self, agent):
        return self._agents.add(agent, partial(self._invoke, agent))

    async def _invoke(self, agent, call):
        run, token = call.body["run"], call.headers["Authorization"].split()[1]
        lease = jwt.decode(token, options={"verify_signature": False})["exp"]
        is_repeat = any(each.reply for each in self.deliveries(call.body))
        reply = self.deliver(agent, call.body, call.headers["Idempotency-Key"], lease)

        if agent == "stuck":
            await asyncio.Event().wait()
        if reply is None:
            return web.Response(status=429, headers={"Retry-After": "0"})
        if agent == "late":
            completion = asyncio.create_task(self._complete(run["id"], token, reply))
            self._completions.add(completion)
            completion.add_done_callback(self._completions.discard)
            return web.Response(status=202)
        if is_repeat:  # so that a worker which thaws finds its call in another's hands, and not yet answered
            self.repeated_at = time.monotonic()
            await asyncio.sleep(2)
        elif agent != "steady":
            await asyncio.sleep(call.input["n"] % 7 * 0.03)
        return reply

    async def _complete(self, run_id, token, reply):
        async with Line(self._url, token) as line:
            await line.post(f"/api/runs/{run_id}/complete", reply, tolerate=(409,))

    def dismiss(self):
        """Stop posting answers that nobody waits for any more."""
        for completion in list(self._completions):
            completion.get_loop().call_soon_threadsafe(completion.cancel)


def _reply(agent, body, tries):
    n, turn = body["input"]["n"], body.get("state", 0)
    dice = random.Random(f"{agent} {n} {turn}")
    if agent == "flaky" and tries < n % 3:
        return {"error": {"type": "agent_error", "message": "Not yet."}}
    if agent == "faulty" and n % 3 == 0:
        return {"error": {"type": dice.choice(["tool_error", "guardrail_denied"]), "message": "Never."}}
    if agent in PARTNERS and turn < 2 and dice.random() < 0.35:
        calls = [{"id": "c0", "name": "handoff_to", "arguments": {"target_agent": PARTNERS[agent]}}]
        return {"toolCalls": calls, "state": turn + 1}
    if agent in DELEGATES and turn < 2 and dice.random() < (0.3 if turn or agent in PARTNERS else 1):
        tasks = [{"n": n + 10 * turn + index} for index in range(dice.randint(1, 3))]
        arguments = [{"sub_agent": dice.choice(DELEGATES[agent]), "task": task} for task in tasks]
        calls = [{"id": f"c{index}", "name": "delegate_to", "arguments": each} for index, each in enumerate(arguments)]
        return {"toolCalls": calls, "state": turn + 1}
    # Rising, so that a workflow which goes round while the number is divisible comes to an end.
    return {"output": {"n": n + 1 + dice.randrange(30)}}
