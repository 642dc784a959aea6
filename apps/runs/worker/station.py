"""One worker process: what its tasks do, and the threads that keep it honest."""

import logging
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.db import InterfaceError, OperationalError

from apps.runs import connections
from apps.runs.engine import locking, transitions
from apps.runs.engine.tree import Claim, Shift, Tree
from apps.runs.models import Worker
from apps.runs.queue import courier
from apps.runs.queue.courier import Mail
from apps.runs.queue.tickets import Ticket
from apps.runs.worker import chores, leases, sweeper
from apps.runs.worker.calls import Calls
from apps.runs.worker.chores import Chore
from apps.runs.worker.slots import Slots
from ctxmesh.failures import Status

logger = logging.getLogger(__name__)


class Station:
    def __init__(self, slots: int) -> None:
        self.id = uuid4()
        self.slots = Slots(self.id, slots)
        self.calls = Calls()
        self.heartbeat = leases.Heartbeat(self.id, self.slots, self.calls)
        self._out_of_grace = False
        self._stopped = threading.Event()

    def start(self) -> None:
        self.heartbeat.beat()  # before any claim, or another worker's sweeper would take it for lost
        own = [Chore(self.heartbeat.beat, self.heartbeat.interval), Chore(self._tend, self.heartbeat.interval / 2)]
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
        courier.wait_until_delivered()
        with suppress(OperationalError):
            Worker.objects.filter(id=self.id).delete()

    @property
    def is_healthy(self) -> bool:
        return self.heartbeat.is_fresh and self.slots.on_offer > 0

    def execute(self, ticket: Ticket, callback: UUID | None) -> bool:
        """Run the ticket's run, then what follows it within the time slice. True if `callback` should be resumed."""
        ends = time.monotonic() + settings.TIME_SLICE_SECONDS
        with self.slots.taken(ticket.namespace) as granted:
            try:
                tree = self._take(ticket, Shift(ends, self.id, callback)) if granted else None
            finally:
                self.slots.report(Mail(taken=[ticket], backlogged=set() if granted else {ticket.namespace}))
            while tree and (claim := tree.claim):
                tree = None  # its payloads are not kept in memory across the call
                with self.calls.holding(claim):
                    tree = self._call(claim, ends, callback)
        return bool(tree and tree.needs_callback)

    def resume(self, run_id: UUID) -> None:
        shift = Shift(time.monotonic() + settings.TIME_SLICE_SECONDS)
        with connections.borrowed(), suppress(locking.Unavailable), locking.tree_of(run_id, shift) as tree:
            run = tree.get(run_id)
            if run.status == Status.WAITING and run.due_at:
                transitions.advance(tree, run)

    def _take(self, ticket: Ticket, shift: Shift) -> Tree | None:
        run_id = UUID(ticket.run_id)
        with connections.borrowed(), suppress(locking.Unavailable), locking.tree_of(run_id, shift) as tree:
            run = tree.get(run_id)
            if Ticket.of(run) == ticket:  # otherwise it is a duplicate, or the run has been cancelled
                transitions.advance(tree, run)
            return tree
        return None

    def _call(self, claim: Claim, ends: float, callback: UUID | None) -> Tree | None:
        try:
            answer = self.calls.make(claim)
        except CancelledError:
            if self._out_of_grace:
                with connections.borrowed():
                    leases.give_up((claim.run_id, claim.attempt), lost=False)
            return None
        while True:  # an answer has been paid for, so it outlasts a restart of the database
            try:
                return self._record(claim, answer, Shift(0 if self.slots.draining else ends, callback=callback))
            except (OperationalError, InterfaceError) as error:
                if self._out_of_grace:
                    raise
                logger.warning("Cannot record the answer of run %s yet: %s", claim.run_id, error)
                time.sleep(0.5)

    def _record(self, claim: Claim, answer: Any, shift: Shift) -> Tree:
        shift.slot = self.id if shift.has_time else None
        with connections.borrowed(), locking.tree_of(claim.run_id, shift) as tree:
            run = tree.get(claim.run_id)
            if run.status == Status.RUNNING and run.attempt == claim.attempt:
                transitions.record(tree, run, answer)
        return tree

    def _tend(self) -> None:
        self.slots.report(Mail())
        for lease in self.heartbeat.dropped:
            leases.give_up(lease, lost=True)
        if self.heartbeat.is_steady:
            sweeper.requeue_lost_runs()

    def _abort_all(self) -> None:
        self._out_of_grace = True
        self.calls.abort(self.calls.held())
