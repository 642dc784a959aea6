"""The workers. Each is the product's own `Worker`, with its committer, heartbeat, slots, sweeper and scheduler.

`stand_ins` gives their modules the simulation's clock, threads, database and Redis in place of the real ones.
"""

import asyncio
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from unittest import mock
from uuid import UUID

from django.db import OperationalError

from apps.runs import pubsub
from apps.runs.worker import calls, committer, core, heartbeat, scheduler, slots, sweeper
from ctxmesh.engine.effects import ExecuteMessage
from ctxmesh.engine.workflows import host
from ctxmesh.workflow.cel import Meter, NotCheap, evaluator, limits
from tests.simulation.timeline import Process

_here = asyncio.get_running_loop


class WorkerProcess(Process):
    def __init__(self, simulation):
        super().__init__(simulation.timeline)
        self.simulation, self.chance, self.listeners = simulation, simulation.chance, {}
        self.engine = simulation.new_engine()
        self.engine.throttle = self._compute_off_lock
        dice = self.chance.dice
        self.settings = SimpleNamespace(
            LEASE_SECONDS=simulation.lease_seconds,
            SWEEP_SECONDS=0 if self.chance.is_calm else simulation.lease_seconds / 2,
            TIME_SLICE_SECONDS=dice.choice([0, 0.05, 1]),
            GRACE_SECONDS=dice.choice([0, 0.1]),
            DATABASE_POOL_SIZE=10,
        )
        self._slots, self._busy, self._worker = dice.choice([2, 4, 50]), 0, None
        self._has_refused = False
        self.call_soon(self._start)

    def _start(self):
        worker = core.Worker(self._slots)
        try:
            worker.start()
        except OperationalError:
            self.kill()
        else:
            self._worker = worker
            self.simulation.workers.append(self)
            self.simulation.broker.hand_out()

    # What the broker does to it

    def has_room(self):
        """Now and then it is sent more than it has slots for, since a real one's reports lag until it refuses one."""
        is_report_stale = self.chance.dice.random() < 0.1 and not self._has_refused
        return self._in_use < self._slots + is_report_stale and not self._worker.slots.draining

    @property
    def _in_use(self):
        """A call that it has taken over holds a slot too, though no message brought it."""
        return max(self._busy, self._worker.slots.in_use)

    def take(self, message, chord):
        self._has_refused = self._in_use >= self._slots
        self._busy += 1
        run = self._worker.execute if isinstance(message, ExecuteMessage) else self._worker.resume
        self.create_task(run(message)).add_done_callback(partial(self._trace, chord))

    def _trace(self, chord, task):
        self._busy -= 1
        callback = None
        with suppress(OperationalError):  # of a worker that is out of grace
            callback = task.result()
        self.simulation.broker.acknowledge(chord, callback)

    def hear_of_aborts(self, run_ids):
        self.listeners[pubsub.ABORTS](map(str, run_ids))

    def wake(self, run_id):
        self.call_soon(_unless_database_fails, scheduler._wake, [run_id])

    # What goes wrong

    def strike(self):
        manner = self.chance.dice.choice(["killed", "frozen", "error", "error"])
        self.chance.happened[f"commit.{manner}"] += 1
        {"killed": self.kill, "frozen": self.stall, "error": lambda: None}[manner]()
        return manner

    def kill(self):
        if not self.is_dead:
            self.is_dead = True
            with suppress(ValueError):
                self.simulation.workers.remove(self)
            self.simulation.outside.call_later(self.chance.dice.random(), self.simulation.add_worker)

    def stall(self):
        self.freeze()
        self.simulation.outside.call_later(self.chance.long_while(), self.thaw)

    def terminate(self):
        self.call_soon(self._worker.drain)
        self.call_later(0.5, self.kill)

    @contextmanager
    def _compute_off_lock(self, namespace):
        """Let others at the stream while a step computes. Its job keeps the result, and is then made again."""
        yield
        raise _Computed


class _Computed(BaseException):
    pass


def _unless_database_fails(action, *arguments):
    with suppress(OperationalError):
        action(*arguments)


async def _in_thread(namespace, function):
    while True:
        await asyncio.sleep(_here().chance.latency())
        with suppress(_Computed):
            return function()


def _in_background(function, *arguments):
    def attempt():
        try:
            function(*arguments)
        except _Computed:
            _in_background(function, *arguments)

    _here().call_later(_here().chance.latency(), attempt)


class _PeriodicTask:
    def __init__(self, action, seconds):
        self._action, self._seconds = action, seconds

    def start(self, stop):
        if self._seconds:
            _here().call_later(self._seconds * _here().chance.dice.random(), self._repeat)

    def _repeat(self):
        _here().call_later(self._seconds, self._repeat)
        _unless_database_fails(self._action)


class _Committer(committer.BatchCommitter):
    """Its thread's loop is a series of events. The jobs that come before the next one share a transaction."""

    _is_due = False

    def _add(self, offer):
        super()._add(offer)
        self._come_back()

    def _come_back(self):
        if self._waiting and not self._is_due:
            self._is_due = True
            _here().call_later(_here().chance.latency(), self._serve_one)

    def _serve_one(self):
        self._is_due = False
        self._serve(self._next_batch())
        self._come_back()


class _Heartbeat(heartbeat.Heartbeat):
    def _renew(self):
        claims = _here().simulation.database.renew_lease(self._worker_id, _here().settings.LEASE_SECONDS)
        return {calls.Lease(*each) for each in claims}


class _OfThisProcess:
    """It stands for a global of which each process has its own."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(getattr(_here(), self._name), attribute)


def _nothing(*arguments, **options):
    pass


def _threading():
    def timer(seconds, action):
        return SimpleNamespace(start=lambda: _here().call_later(seconds, action))

    changes = {"Thread": lambda **options: SimpleNamespace(start=_nothing), "Timer": timer}
    return SimpleNamespace(**vars(threading) | changes)


def _listen(channel, handle):
    _here().listeners[channel] = handle


@contextmanager
def stand_ins(simulation):
    timeline, chance, broker = simulation.timeline, simulation.chance, simulation.broker

    class ChanceMeter(Meter):
        """Any expression may turn out too costly to compute under the lock."""

        def __init__(self, only_cheap=False):
            super().__init__(only_cheap)
            self._is_costly = only_cheap and chance.happens("expression.costly")

        def spend(self, units):
            if units and self._is_costly:
                raise NotCheap
            super().spend(units)

    clock = SimpleNamespace(monotonic=lambda: timeline.seconds, sleep=_nothing)
    by_name = {
        "time": clock,
        "timezone": timeline,
        "threading": _threading(),
        "uuid4": lambda: UUID(int=chance.dice.getrandbits(128)),
        "settings": _OfThisProcess("settings"),
        "engine": _OfThisProcess("engine"),
        "execute": simulation.database.execute,
        "catalogs": SimpleNamespace(current=simulation.database.catalogs.get),
        "publisher": SimpleNamespace(
            publish=simulation.publish, has_backlog=lambda: bool(broker.queue), report=_nothing, SlotReport=_nothing
        ),
        "admission": SimpleNamespace(forget_lost=lambda namespaces: broker.forget_lost(simulation.lease_seconds / 2)),
        "pubsub": SimpleNamespace(**vars(pubsub) | {"listen": _listen}),
        "hooks": SimpleNamespace(perform=simulation.agents.perform, periodic_tasks=[]),
        "retention": SimpleNamespace(prune=_nothing),
        "loop": _here,
        "submit": _nothing,
        "in_thread": _in_thread,
        "_alone": SimpleNamespace(submit=_in_background),
        "PeriodicTask": _PeriodicTask,
        "BatchCommitter": _Committer,
        "Heartbeat": _Heartbeat,
    }
    with ExitStack() as stack:
        for module in (calls, committer, core, heartbeat, scheduler, slots, sweeper):
            stack.enter_context(mock.patch.multiple(module, **{k: v for k, v in by_name.items() if k in vars(module)}))
        stack.enter_context(mock.patch.object(host, "Meter", ChanceMeter))
        # Neither the machine's speed, nor what earlier seeds have had compiled, may decide what is costly.
        stack.enter_context(mock.patch.object(limits, "time", SimpleNamespace(thread_time=float)))
        stack.enter_context(mock.patch.object(evaluator, "_UNITS_TO_COMPILE_A_CHARACTER", 0))
        yield
