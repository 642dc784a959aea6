"""What users do in a campaign: start work, follow, answer and signal it, and sometimes cancel, retry or fork it."""

import asyncio
import random
from contextlib import aclosing
from dataclasses import dataclass, field

from tests.chaos import people
from tests.chaos.generator import SIGNAL
from tests.chaos.line import Unexpected
from tests.chaos.world import LEAVES, WORKFLOWS

NAMESPACES = {"north": 6, "south": 3, "capped": 1}
"""Each with its share of the work."""
FINAL = ("succeeded", "failed", "cancelled", "expired")
PATIENCE_SECONDS = 180
QUIET_SECONDS = 0.3
"""A user who has seen no event for this long sends a signal, which may well be early."""


@dataclass
class Order:
    """One run of a workflow, a team or an agent, or a conversation with a run for each input. Then what was seen."""

    number: int
    namespace: str
    target: str
    inputs: list[dict]
    interrupts: list[bool]
    cancel_at: int | None
    """The event whose run the user cancels on seeing it."""
    sends_signals: bool = False
    retries: int = 0
    """How many times the user retries the workflow while it does not succeed. Each retry is an order of its own."""
    earlier: "Order | None" = field(default=None, repr=False)
    """The order that this one retries, or forks."""
    from_step: str | None = None
    """Where it starts, if it is a fork."""
    forks: int = 0
    """How many forks in a row the user makes, each of the last. One can be retried, and a retry can be forked."""

    accepted: list[str] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    cancelled: str | None = None
    conversation: dict | None = None
    transcript: list[dict] = field(default_factory=list)
    complaint: str | None = None
    signals: list[dict] = field(default_factory=list)
    """The payloads of those that were accepted."""
    signals_sent: int = 0
    retry: "Order | None" = None
    fork: "Order | None" = None

    @property
    def key(self):
        return f"{self.earlier.key}/{'fork' if self.from_step else 'retry'}" if self.earlier else str(self.number)

    def sequel(self, **changes):
        same = self.number, self.namespace, self.target, self.inputs, self.interrupts
        return Order(*same, None, self.sends_signals, earlier=self, signals_sent=self.signals_sent, **changes)

    def next_signal(self):
        self.signals_sent += 1
        return people.signal(self.signals_sent)


def orders(seed, runs, world):
    dice, made = random.Random(f"orders {seed}"), []
    while runs:
        workflow, agent = (
            f"flow-{dice.randrange(WORKFLOWS)}",
            dice.choice(["slow", "faulty", "late", "scarce", "clerk"]),
        )
        [target] = dice.choices([workflow, agent, "staff", "crew", "desk"], [20, 30, 1, 2, 3])
        count = min(runs, dice.randint(2, 4) if target == "desk" else 1)
        inputs = [{"n": dice.randrange(1000)} for _ in range(count)]
        interrupts = [dice.random() < 0.15 for _ in inputs]
        cancel_at = dice.choice([dice.randint(1, 10), dice.randint(1, 40)]) if dice.random() < 0.15 else None
        [namespace] = dice.choices(list(NAMESPACES), NAMESPACES.values())
        retries = dice.choice([0, 1, 2]) if target == workflow else 0
        signals = world.takes_signals(target)
        made.append(Order(len(made), namespace, target, inputs, interrupts, cancel_at, signals, retries))
        made[-1].forks = random.Random(f"forks {seed} {runs}").choice([0, 0, 0, 1, 2]) if target == workflow else 0
        runs -= count
    return made


def retry_of(order, run):
    """Return the order that retries this one, now that its run has ended, if there is to be one."""
    if order.retries and run["status"] != "succeeded":
        order.retry = order.sequel(retries=order.retries - 1, forks=max(0, order.forks - 1))
    return order.retry


def fork_of(order):
    """Return the order that forks this one from a step that its run was seen to come to, if there is to be one."""
    left = [each["data"] for each in order.events if each["type"] == "step" and each["runId"] == order.accepted[0]]
    if order.forks and (steps := [step for each in left for step in (each["step"], each["next"]) if step]):
        step = random.Random(f"{order.key} {order.inputs}").choice(steps)
        order.fork = order.sequel(from_step=step, retries=min(1, order.retries), forks=order.forks - 1)
    return order.fork


def with_sequels(orders):
    """Return the orders, each followed by its retries and forks."""
    return [each for order in orders for each in (order, *with_sequels(filter(None, [order.retry, order.fork])))]


async def carry_out(line, order):
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await (_converse if order.target == "desk" else _run)(line, order)
    except TimeoutError:
        order.complaint = f"its user gave up after {PATIENCE_SECONDS} s"
    except Unexpected as error:
        order.complaint = str(error)
    else:
        if order.retries and (retry := retry_of(order, await line.get(f"/api/runs/{order.accepted[0]}"))):
            await carry_out(line, retry)
        if fork := fork_of(order):
            await carry_out(line, fork)


async def _run(line, order):
    body = {"namespace": order.namespace, "input": order.inputs[0]}
    if order.from_step:
        body = {"fromStep": order.from_step, "latest": order.inputs[0]["n"] % 2 == 0}
        run = await line.post(f"/api/runs/{order.earlier.accepted[0]}/fork", body, key=order.key)
    elif order.earlier:
        run = await line.post(f"/api/runs/{order.earlier.accepted[0]}/retry", key=order.key)
    elif order.target.startswith("flow-"):
        run = await line.post(f"/api/workflows/{order.target}/runs", body, key=order.key)
    else:
        kind = "agent" if order.target in LEAVES else "team"
        run = await line.post("/api/runs", {**body, kind: order.target}, key=order.key)
    order.accepted.append(run["id"])
    following = asyncio.create_task(_follow(line, order, f"/api/runs/{run['id']}/events"))
    try:
        while order.sends_signals and not following.done():
            seen = len(order.events)
            await asyncio.wait([following], timeout=QUIET_SECONDS)
            if len(order.events) == seen:
                await _signal(line, order, f"/api/runs/{run['id']}/signals/{SIGNAL}")
        await following
    finally:
        following.cancel()


async def _signal(line, order, path):
    """A run refuses a signal when it has ended, when it keeps too many, or if it is a team's and nothing waits."""
    payload = order.next_signal()
    answer = await line.post(path, {"payload": payload}, f"{order.key}/{payload['serial']}", tolerate=(409, 422, 429))
    if "id" in answer:
        order.signals.append(payload)


async def _converse(line, order):
    opened = await line.post("/api/conversations", {"namespace": order.namespace, "team": order.target})
    path = f"/api/conversations/{opened['id']}"
    for index, (input, interrupts) in enumerate(zip(order.inputs, order.interrupts, strict=True)):
        body = {"input": input, "ifBusy": "interrupt" if interrupts else "enqueue"}
        order.accepted.append((await line.post(f"{path}/messages", body, key=f"{order.number}.{index}"))["id"])
    await _follow(line, order, f"{path}/events")
    order.conversation, order.transcript = await line.get(path), await line.list(f"{path}/messages")


async def _follow(line, order, path):
    unfinished = set(order.accepted)
    async with aclosing(line.events(path)) as events:
        async for event in events:
            order.events.append(event)
            run_id, status = event["runId"], event["type"] == "status" and event["data"]["status"]
            if event["seq"] == order.cancel_at:
                order.cancelled = run_id
                await line.post(f"/api/runs/{run_id}/cancel")
            if event["type"] == "transfer":
                unfinished.add(event["data"]["toRunId"])
            elif status == "requires_action":
                await _decide(line, await line.get(f"/api/runs/{run_id}"))
            elif status in FINAL:
                unfinished.discard(run_id)
                if not unfinished:
                    return


async def _decide(line, run):
    if decision := people.decision(run):
        await line.post(f"/api/runs/{run['id']}/resume", decision, tolerate=(409,))
