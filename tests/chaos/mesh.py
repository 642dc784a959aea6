"""The mesh of a campaign. A sender asks a peer some times and then leaves a message, both behind real launchers."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import aiohttp
import jwt
from aiohttp import web

from tests.chaos.line import Unexpected
from tests.chaos.users import FINAL, PATIENCE_SECONDS
from tests.support import manifests
from tests.support.mesh import Launcher

NAMESPACE = "mesh"
HOP_BUDGET, MAX_DELIVERIES = 4, 3
DEAD_LETTERS = f"/api/namespaces/{NAMESPACE}/agentregistries/main/dead-letters"


@dataclass
class Errand:
    """One run of the sender, and then what was seen."""

    number: int
    n: int
    run_id: str | None = None
    events: list[dict] = field(default_factory=list)
    complaint: str | None = None


class Arrival(NamedTuple):
    """One delivery of a hop or of a message."""

    message_id: str
    key: str
    operation: str
    input: dict
    reply: dict


def errands(seed, numbers):
    dice = random.Random(f"errands {seed}")
    return [Errand(number, dice.randrange(1000)) for number in numbers]


def hops_for(n):
    """With the message, the most of them go past the budget."""
    return n % (HOP_BUDGET + 1)


def failures_for(n):
    """How many deliveries of the message the inbox fails. The most make a dead letter."""
    return n % (MAX_DELIVERIES + 1)


async def carry_out(line, errand):
    body = {"namespace": NAMESPACE, "agent": "sender", "input": {"n": errand.n}}
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            errand.run_id = (await line.post("/api/runs", body, key=f"errand {errand.number}"))["id"]
            while (await line.get(f"/api/runs/{errand.run_id}?wait=30"))["status"] not in FINAL:
                await asyncio.sleep(0.1)
            errand.events = await line.list(f"/api/runs/{errand.run_id}/events")
    except TimeoutError:
        errand.complaint = f"its user gave up after {PATIENCE_SECONDS} s"
    except Unexpected as error:
        errand.complaint = str(error)


class Mesh:
    """`arrivals` has, by run, what reached the peer for a sender's run, or the inbox in a delivery's."""

    def __init__(self, agents, agents_url, cluster, stack):
        self.arrivals, self._receipts = defaultdict(list), count()
        self._failed = defaultdict(list)
        self._endpoints, self._launchers = {"inbox": f"{agents_url}/inbox"}, {}
        agents.add("sender", self._send), agents.add("peer", self._answer), agents.add("inbox", self._receive)
        for name in ("sender", "peer"):
            launcher = Launcher.start(f"{NAMESPACE}/{name}", f"{agents_url}/{name}", cluster.url, cluster.directory)
            stack.callback(launcher.process.kill)
            self._launchers[name], self._endpoints[name] = launcher, launcher.url

    def manifests(self):
        for launcher in self._launchers.values():
            launcher.wait()
        agents = [manifests.agent(name, url, timeoutSeconds=3600) for name, url in self._endpoints.items()]
        return [manifests.registry(guards={"hopBudget": HOP_BUDGET, "maxDeliveries": MAX_DELIVERIES}), *agents]

    async def _send(self, call):
        n, answers = call.input["n"], []
        hops = [("peer", {"n": n, "hop": index}) for index in range(hops_for(n))]
        headers = {name: call.headers[name] for name in ("Authorization", "Idempotency-Key")}
        outbound, timeout = self._launchers["sender"].outbound, aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(outbound, headers=headers, timeout=timeout) as session:
            for target, payload in [*hops, ("inbox?mode=async", {"n": n})]:
                async with session.post(f"/a2a/{target}", json=payload) as response:
                    if response.status == 503:
                        return web.Response(status=503)
                    answer = await response.json()
                answers.append(answer.get("output") or answer.get("messageId") or answer["error"]["code"])
        return {"output": {"answers": answers[:-1], "message": answers[-1]}}

    async def _answer(self, call):
        reply = self._arrive(call, {"output": {"receipt": next(self._receipts)}})
        await asyncio.sleep(0.1)
        return reply

    async def _receive(self, call):
        failed, run_id = self._failed[_message_id(call)], call.body["run"]["id"]
        if run_id not in failed and len(failed) < failures_for(call.input["n"]):
            failed.append(run_id)
        refusal = {"error": {"type": "agent_error", "message": "Not yet."}}
        return self._arrive(call, refusal if run_id in failed else {"output": {}})

    def _arrive(self, call, reply):
        run, key = call.body["run"], call.headers["Idempotency-Key"]
        self.arrivals[run["id"]].append(Arrival(_message_id(call), key, run["operationId"], call.input, reply))
        return reply


def _message_id(call):
    return jwt.decode(call.headers["X-A2A-Envelope"], options={"verify_signature": False})["messageId"]
