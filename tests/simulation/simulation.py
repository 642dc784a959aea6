"""One seed's simulation: a fresh platform, users at work on it while things go wrong, and then the campaign's check."""

import asyncio
import hashlib
import logging
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from random import Random

from django.db import OperationalError

from ctxmesh.engine.conversations import state
from ctxmesh.engine.conversations.executor import TurnExecutor
from ctxmesh.engine.core import Engine
from ctxmesh.engine.transaction import Environment
from ctxmesh.inprocess import InProcessPlatform
from ctxmesh.resources.manifests import parse
from tests.chaos import checker, clerk, users
from tests.chaos.evidence import Evidence
from tests.chaos.world import World
from tests.simulation import fleet
from tests.simulation.agents import Agents
from tests.simulation.api import Api
from tests.simulation.broker import Broker
from tests.simulation.chance import STORM_SECONDS, Chance
from tests.simulation.database import Database
from tests.simulation.timeline import Process, Timeline
from tests.support import manifests

RUNS_PER_SEED = 20
"""How many its users start. Their retries and forks come on top."""
SEEDS_PER_WORLD = 100
"""These share their workflows, which cost far more to check and to compile than to run."""
_NOWHERE = "http://127.0.0.1:9"


@dataclass(frozen=True)
class Report:
    evidence: Evidence
    happened: Counter
    violations: list

    @property
    def digest(self):
        """It changes with any id, event, time or call."""
        evidence = self.evidence
        seen = [order.events for order in evidence.orders], evidence.runs, evidence.filings.items()
        calls = [(id, [*turns.items()]) for id, turns in evidence.ledger.items()]
        return hashlib.sha256(repr((seen, calls, self.happened)).encode()).hexdigest()[:16]


def run(seed):
    return Simulation(seed).run()


class Resources(World):
    """A world's resources, as stored. In turn, worlds have no limit, a `maxConcurrency`, a tenant's quota, and both."""

    def __init__(self, number):
        super().__init__(number)
        self.has_quota, self.pins = number % 4 > 1, {}
        scripted = [each for each in self.manifests(lambda name: _NOWHERE) if each["metadata"]["name"] != clerk.NAME]
        items = [*scripted, *clerk.Office.manifests(_NOWHERE)]
        for item in items:
            if item["kind"] == "AgentDeployment":
                cap = {"scarce": 1, "slow": 2, "foreman": 1}.get(item["metadata"]["name"], 0) * (number % 2)
                item["spec"] |= {"unavailableSeconds": 3600, "maxConcurrency": cap}
        if self.has_quota:
            spec = {"namespaces": ["default"], "quota": {"maxActiveRuns": RUNS_PER_SEED}}
            items.append(manifests.manifest("Tenant", "all", None, spec))
        platform = InProcessPlatform(call=None)
        platform.apply(map(parse, items))
        self.stored = platform.manifests
        self.catalogs, self.agent_revisions = platform.store.catalogs, platform.store.agent_revisions


_resources = lru_cache(4)(Resources)


@dataclass
class _Environment(Environment):
    """Each process has a cache of its own, but for pins, which never change and are slow to compile."""

    pins: dict = field(default_factory=dict)

    def pin(self, pin_id):
        if pin_id not in self.pins or pin_id not in self.store.pin_ids:
            self.pins[pin_id] = super().pin(pin_id)
        return self.pins[pin_id]


class _Outside(Process):
    """Where the users, the agents, the API and Redis run. It is never killed, but its commits fail too."""

    def start(self, coroutine):
        self.create_task(coroutine).add_done_callback(asyncio.Task.result)

    def strike(self):
        return "error"


class Simulation:
    def __init__(self, seed):
        self.world, self.timeline = _resources(seed // SEEDS_PER_WORLD), Timeline()
        self.chance = chance = Chance(seed, self.timeline)
        self.lease_seconds = chance.dice.choice([1, 2])
        self.outside, self.workers = _Outside(self.timeline), []
        self.database = Database(self.timeline, chance, self.world)
        self.broker = Broker(self.outside, chance, self.database, self.workers)
        self._random, self._processes = Random(seed), [self.outside]
        self.api = Api(self.outside, chance, self.database, self.new_engine())
        self.agents = Agents(self.outside, chance, self.api)
        self._orders, self._is_over = users.orders(seed, RUNS_PER_SEED, self.world), False

    def new_engine(self):
        env = _Environment(self.database, self.timeline.now, self._random, self.publish, pins=self.world.pins)
        env.executors[state.EXECUTOR] = TurnExecutor(self.database.conversations)
        return Engine(env)

    def add_worker(self):
        self._processes.append(fleet.WorkerProcess(self))

    def publish(self, effects):
        """Effects wait in their process, and die with it. With no sweeper, a timer must not be set out of turn."""
        if any(
            (
                effects.executes,
                effects.resumes,
                effects.timers_set,
                effects.timers_cleared,
                effects.backlogged,
                effects.aborts,
            )
        ):
            seconds = 0 if self.chance.is_calm else self.chance.latency()
            asyncio.get_running_loop().call_later(seconds, self.broker.receive, effects)

    def run(self):
        with fleet.stand_ins(self), _errors_logged() as errors:
            for _ in range(self.chance.dice.randint(2, 4)):
                self.add_worker()
            self.outside.start(self._work())
            self.outside.start(self._storm())
            try:
                self.timeline.run(lambda: self._is_over)
            except Exception:
                errors.append(traceback.format_exc())
            finally:  # while the stand-ins are in place
                for process in self._processes:
                    process.close()
        orders, agents = users.with_sequels(self._orders), self.agents
        evidence = Evidence(self.world, orders, self.api.all_runs(), agents.script.ledger, agents.office.filings)
        try:
            violations = [] if errors else checker.violations(evidence)
        except Exception:  # evidence that the checker cannot even read, whose seed is wanted as much as any
            violations, errors = [], [traceback.format_exc()]
        violations += [checker.Violation("nothing_raised_an_error", None, each) for each in errors]
        return Report(evidence, self.chance.happened, violations)

    async def _work(self):
        async def use(order):
            await asyncio.sleep(self.chance.dice.random())
            await users.carry_out(self.api, order)

        await asyncio.gather(*(self.outside.create_task(use(order)) for order in self._orders))
        await asyncio.sleep(self.lease_seconds)  # for what is still on its way
        self._is_over = True

    async def _storm(self):
        chance, outages = self.chance, {"killed": "kill", "frozen": "stall", "stopped": "terminate"}
        while self.timeline.seconds < STORM_SECONDS:
            await asyncio.sleep(chance.dice.random())
            for name, method in outages.items():
                if self.workers and chance.happens(f"worker.{name}"):
                    getattr(chance.dice.choice(self.workers), method)()
            if chance.happens("redis.flushed"):
                self.broker.flush()
            if chance.happens("postgres.down"):
                self.database.down_until = self.timeline.seconds + chance.long_while()


@contextmanager
def _errors_logged():
    """Collect the errors that the product logs and then carries on from, unless the database is their cause."""

    class Collector(logging.Handler):
        def emit(self, record):
            if not (record.exc_info and isinstance(record.exc_info[1], OperationalError)):
                errors.append(self.format(record))

    errors, root = [], logging.getLogger()
    handlers, root.handlers, disabled = root.handlers, [Collector()], root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield errors
    finally:
        root.handlers = handlers
        logging.disable(disabled)
