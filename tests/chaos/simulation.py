"""A campaign on the pure engine: the same workflows, agents, people and checker, with no server and no faults.

One order runs at a time. A seed decides which message is handled next, which call is answered, and when a person acts.
"""

from contextlib import suppress
from functools import partial
from random import Random

from ctxmesh.errors import Refusal
from tests.chaos import people, users
from tests.chaos.cast import Script
from tests.chaos.evidence import Evidence
from tests.chaos.generator import SIGNAL
from tests.chaos.world import AGENTS, World
from tests.support.local import LocalStage

MAX_MOVES = 5000


def run(seed, runs):
    """Return the evidence of about this many runs of the world's workflows."""
    world, dice = World(seed), Random(f"simulation {seed}")
    simulation = _Simulation(world, dice, advances=100 * (seed % 2))
    orders = users.orders(seed, runs, world, only_workflows=True)
    for order in orders:
        simulation.carry_out(order)
    return Evidence(world, users.with_sequels(orders), simulation.runs, simulation.script.ledger)


class _Simulation:
    def __init__(self, world, dice, advances):
        self.script, self.runs = Script(), []
        self._dice, self._replies = dice, {}
        self._stage = stage = LocalStage(advances=advances)
        stage.runtime.run_until_idle = self._work_a_little
        for name in AGENTS:
            stage.release(name, partial(self._take, name))
        stage.apply(*world.manifests(lambda name: f"http://127.0.0.1:1/{name}"))

    def _work_a_little(self):
        """Handle some of the messages, in any order, so that a person or a timer can come between any two."""
        queue = self._stage.runtime._queue
        while queue and self._dice.random() < 0.7:
            queue.rotate(self._dice.randrange(len(queue)))
            queue.popleft()()

    def _take(self, agent, call):
        if reply := self.script.deliver(agent, call.body, call.key, 0, may_be_busy=False):
            self._replies[call.body["run"]["id"]] = reply

    def carry_out(self, order):
        stage = self._stage
        if order.from_step:
            root = stage.fork({"id": order.earlier.accepted[0]}, order.from_step)
        elif order.earlier:
            root = stage.retry({"id": order.earlier.accepted[0]})
        else:
            root = stage.start(order.inputs[0], order.target)
        order.accepted.append(root["id"])
        for _ in range(MAX_MOVES):
            if (root := stage.get(root))["finishedAt"]:
                break
            self._dice.choice(self._moves(order, root))()
        order.events = stage.events(root)
        for sequel in filter(None, [users.retry_of(order, root), users.fork_of(order)]):
            self.carry_out(sequel)
        self.runs += [stage.get(root), *stage.children(root)]

    def _moves(self, order, root):
        stage, moves = self._stage, [partial(self._stage.sleep, 0.04)]
        if order.cancel_at and not order.cancelled and len(events := stage.events(root)) >= order.cancel_at:
            order.cancelled = events[order.cancel_at - 1]["runId"]
            return [partial(stage.cancel, {"id": order.cancelled})]
        moves += [
            partial(stage.answer, {"id": id}, self._replies[id])
            for id in map(str, stage.runtime.in_flight)
            if id in self._replies
        ]
        for each in stage.store.runs.values():
            if each.action and (body := people.decision(run := stage.get({"id": str(each.id)}))):
                output = {"output": body["output"]} if "output" in body else {}
                moves.append(partial(stage.decide, run, body["decision"], **output))
        return [*moves, partial(self._signal, order, root)] if order.sends_signals else moves

    def _signal(self, order, root):
        with suppress(Refusal):
            self._stage.signal(root, SIGNAL, payload := order.next_signal())
            order.signals.append(payload)
