"""What users do in a campaign: start work, follow its events, decide its approvals and sometimes cancel it."""

import asyncio
import random
from contextlib import aclosing
from dataclasses import dataclass, field

from tests.chaos.line import Unexpected
from tests.chaos.world import LEAVES, WORKFLOWS

NAMESPACES = {"north": 6, "south": 3, "capped": 1}
"""Each with its share of the work."""
FINAL = ("succeeded", "failed", "cancelled", "expired")
PATIENCE_SECONDS = 180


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

    accepted: list[str] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    cancelled: str | None = None
    conversation: dict | None = None
    transcript: list[dict] = field(default_factory=list)
    complaint: str | None = None


def orders(seed, runs):
    dice, made = random.Random(f"orders {seed}"), []
    while runs:
        workflow, agent = f"flow-{dice.randrange(WORKFLOWS)}", dice.choice(["slow", "faulty", "late", "scarce"])
        [target] = dice.choices([workflow, agent, "staff", "crew", "desk"], [20, 30, 1, 2, 3])
        count = min(runs, dice.randint(2, 4) if target == "desk" else 1)
        inputs = [{"n": dice.randrange(1000)} for _ in range(count)]
        interrupts = [dice.random() < 0.15 for _ in inputs]
        cancel_at = dice.randint(1, 10) if dice.random() < 0.15 else None
        [namespace] = dice.choices(list(NAMESPACES), NAMESPACES.values())
        made.append(Order(len(made), namespace, target, inputs, interrupts, cancel_at))
        runs -= count
    return made


def approves(run):
    return run["input"]["n"] % 4 != 0


async def carry_out(line, order):
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await (_converse if order.target == "desk" else _run)(line, order)
    except TimeoutError:
        order.complaint = f"its user gave up after {PATIENCE_SECONDS} s"
    except Unexpected as error:
        order.complaint = str(error)


async def _run(line, order):
    body = {"namespace": order.namespace, "input": order.inputs[0]}
    if order.target.startswith("flow-"):
        run = await line.post(f"/api/workflows/{order.target}/runs", body, key=str(order.number))
    else:
        kind = "agent" if order.target in LEAVES else "team"
        run = await line.post("/api/runs", {**body, kind: order.target}, key=str(order.number))
    order.accepted.append(run["id"])
    await _follow(line, order, f"/api/runs/{run['id']}/events")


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
    if action := run["requiresAction"]:
        decision = {"decision": "approve" if approves(run) else "deny", "actionId": action["id"]}
        await line.post(f"/api/runs/{run['id']}/resume", decision, tolerate=(409,))
