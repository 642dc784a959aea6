"""A worker's heartbeat, and what happens to a run whose lease has ended."""

import logging
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db import OperationalError

from apps.core.postgres import base as postgres
from apps.core.postgres.connection import Connection
from apps.runs.engine import locking, transitions
from apps.runs.engine.outcomes import fail
from apps.runs.engine.tree import Tree
from apps.runs.worker.calls import Calls, Lease
from apps.runs.worker.slots import Slots
from ctxmesh.failures import FailureType

logger = logging.getLogger(__name__)

MAX_LOST_LEASES = 5

_BEAT = """
    WITH beat AS (
        INSERT INTO runs_worker (id, name, slots, lease_ends_at)
        VALUES (%(id)s, %(name)s, %(slots)s, now() + make_interval(secs => %(lease)s))
        ON CONFLICT (id) DO UPDATE SET slots = excluded.slots, lease_ends_at = excluded.lease_ends_at
    )
    SELECT id, attempt FROM runs_run WHERE worker_id = %(id)s
"""


class Heartbeat:
    """It has a connection of its own, so that a busy pool cannot make a worker look dead."""

    def __init__(self, worker_id: UUID, slots: Slots, calls: Calls) -> None:
        self.interval = min(1.0, settings.LEASE_SECONDS / 4)
        self.dropped: set[Lease] = set()
        """Leased to this worker but held by none of its threads, as when the answer to a commit was lost."""
        self._worker_id, self._slots, self._calls = worker_id, slots, calls
        self._connection: Connection | None = None
        self._unheld: set[Lease] = set()
        self._last, self._steady_at = -float("inf"), float("inf")
        self._failed = False

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self._last < 3 * self.interval

    @property
    def is_steady(self) -> bool:
        """After an outage of the database every worker looks dead. By now, each has had time to say otherwise."""
        return self.is_fresh and self._last >= self._steady_at

    def beat(self) -> None:
        held = self._calls.held()
        try:
            leased = self._renew()
        except OperationalError:
            self._failed = True
            raise
        now = time.monotonic()
        if not self.is_fresh:
            # After an outage the others may still be waiting on dead connections, with answers in hand.
            self._steady_at = now + (settings.LEASE_SECONDS if self._failed else 2 * self.interval)
        self._last, self._failed = now, False

        self._calls.abort(held - leased)
        unheld = leased - held - self._calls.held()
        # Seen twice, because a claim is committed a moment before its thread holds it.
        self.dropped, self._unheld = unheld & self._unheld, unheld

    def _renew(self) -> set[Lease]:
        database = postgres.current()
        if self._connection and not self._connection.is_reusable:
            self._connection.close()
        if self._connection is None or self._connection.closed:
            self._connection = database.connect_outside_pool()
        worker = {"id": self._worker_id, "name": socket.gethostname(), "slots": self._slots.on_offer}
        with database.wrap_database_errors:
            return set(self._connection.execute(_BEAT, {**worker, "lease": settings.LEASE_SECONDS}))


def give_up(lost: Sequence[Lease]) -> None:
    """Take back calls whose worker is gone. One whose tree is locked is left for the next sweep."""
    with locking.trees_of([run_id for run_id, _ in lost]) as trees:
        for lease in lost:
            if tree := trees.get(lease[0]):
                _requeue(tree, lease, lost=True)


def hand_back(lease: Lease) -> None:
    """For a call that this worker has aborted in order to stop."""
    with suppress(locking.Unavailable), locking.tree_of(lease[0]) as tree:
        _requeue(tree, lease, lost=False)


def _requeue(tree: Tree, lease: Lease, lost: bool) -> None:
    """The run's next claim raises the attempt, which leaves the last holder nothing to record."""
    run_id, attempt = lease
    run = tree.get(run_id)
    if run.attempt != attempt or not run.worker_id:
        return
    run.lost_leases += lost
    tree.emit(run, "redelivery", {"reason": "worker_lost" if lost else "worker_stopped"})
    if run.lost_leases < MAX_LOST_LEASES:
        transitions.enqueue(tree, run)
    else:
        message = f"{MAX_LOST_LEASES} workers in a row were lost while they made this call."
        transitions.apply(tree, run, fail(FailureType.PLATFORM_ERROR, message))
