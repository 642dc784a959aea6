"""One worker process: what its tasks do, and the threads that keep it honest."""

import logging
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.db import InterfaceError, OperationalError

from apps.core import connections
from apps.runs.engine import locking, transitions
from apps.runs.engine.tree import Claim, Shift, Tree
from apps.runs.models import Run, Worker
from apps.runs.queue import courier
from apps.runs.queue.courier import Mail
from apps.runs.queue.tickets import Ticket
from apps.runs.worker import chores, leases, sweeper
from apps.runs.worker.calls import Calls
from apps.runs.worker.chores import Chore
from apps.runs.worker.clerk import Clerk, Job
from apps.runs.worker.slots import Slots
from ctxmesh.failures import Status

logger = logging.getLogger(__name__)

MAX_MOVES = 100
"""Bounds one transaction, when a workflow goes from step to step without calling anything."""


class Station:
    def __init__(self, slots: int) -> None:
        self.id = uuid4()
        self.slots = Slots(self.id, slots)
        self.calls = Calls()
        self.heartbeat = leases.Heartbeat(self.id, self.slots, self.calls)
        self._clerk = Clerk(lambda: self.slots.in_use > 1)
        self._moves = MAX_MOVES if settings.TIME_SLICE_SECONDS else 0
        self._out_of_grace = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self.heartbeat.beat()  # before any claim, or another worker's sweeper would take it for lost
        own = [Chore(self.heartbeat.beat, self.heartbeat.interval), Chore(self._tend, self.heartbeat.interval)]
        for chore in (*own, *chores.registered):
            chore.start(self._stopped)

    def drain(self) -> None:
        """Start no more calls, and abort those that outlast the grace period."""
        self.slots.draining = True
        self.slots.report(Mail())
        timer = threading.Timer(settings.GRACE_SECONDS, self._abort_all)
        timer.daemon = True
        timer.start()

    def stop(self) -> None:
        self._stopped.set()
        self.calls.stop()
        courier.wait_until_delivered()
        with suppress(OperationalError):
            Worker.objects.filter(id=self.id).delete()

    @property
    def is_healthy(self) -> bool:
        return self.heartbeat.is_fresh and self.slots.on_offer > 0 and not courier.is_failing()

    def execute(self, ticket: Ticket, callback: UUID | None) -> bool:
        """Run the ticket's run, then what follows it within the time slice. True if `callback` should be resumed."""
        began, namespace = time.monotonic(), ticket.namespace

        def take(tree: Tree, run: Run) -> None:
            if Ticket.of(run) == ticket:  # otherwise it is a duplicate, or the run has been cancelled
                transitions.advance(tree, run)

        shift = Shift(self._moves, self.id, callback)
        with self.slots.taken(namespace) as granted:
            try:
                if granted:
                    shift = self._clerk.commit(Job(namespace, UUID(ticket.run_id), shift, take))
            except OperationalError as error:
                logger.warning("Cannot start run %s yet; the sweeper will send it again: %s", ticket.run_id, error)
            finally:
                self.slots.report(Mail(taken=[ticket], backlogged=set() if granted else {namespace}))
            while claim := shift.claim:
                with self.calls.holding(claim):
                    shift = self._call(namespace, claim, began, callback)
        return shift.needs_callback

    def resume(self, run_id: UUID) -> None:
        shift = Shift(self._moves)
        try:
            with connections.borrowed(), suppress(locking.Unavailable), locking.tree_of(run_id, shift) as tree:
                run = tree.get(run_id)
                if run.status == Status.WAITING and run.due_at:
                    transitions.advance(tree, run)
        except OperationalError as error:
            logger.warning("Cannot resume run %s yet; the sweeper will send it again: %s", run_id, error)

    def _call(self, namespace: str, claim: Claim, began: float, callback: UUID | None) -> Shift:
        called = time.monotonic()
        try:
            answer = self.calls.make(claim)
        except CancelledError:
            if self._out_of_grace:
                with connections.borrowed():
                    leases.hand_back((claim.run_id, claim.attempt))
            return Shift()
        shift = Shift(self._moves, self.id if self._keeps_slot(began, called) else None, callback)
        job = partial(Job, namespace, claim.run_id, shift, partial(self._record, claim, answer))
        while True:  # an answer has been paid for, so it outlasts a restart of the database
            try:
                return self._clerk.commit(job())
            except (OperationalError, InterfaceError) as error:
                if self._out_of_grace:
                    raise
                logger.warning("Cannot record the answer of run %s yet: %s", claim.run_id, error)
                time.sleep(0.5)

    def _keeps_slot(self, task_began: float, call_began: float) -> bool:
        """The time slice. While other slots are free, nothing waits for this one, and only a slow call ends it."""
        began = task_began if self.slots.in_use >= self.slots.size else call_began
        return time.monotonic() - began < settings.TIME_SLICE_SECONDS and not self.slots.draining

    def _record(self, claim: Claim, answer: Any, tree: Tree, run: Run) -> None:
        if run.status == Status.RUNNING and run.attempt == claim.attempt:
            transitions.record(tree, run, answer)

    def _tend(self) -> None:
        self.slots.report(Mail())
        if dropped := list(self.heartbeat.dropped):
            leases.give_up(dropped)
        if self.heartbeat.is_steady:
            sweeper.requeue_lost_runs()

    def _abort_all(self) -> None:
        self._out_of_grace = True
        self.calls.abort(self.calls.held())
