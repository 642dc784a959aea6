"""A worker's heartbeat, which is the lease on all its calls."""

import socket
import time
from uuid import UUID

from django.conf import settings
from django.db import OperationalError

from apps.core.postgres import base as postgres
from apps.core.postgres.connection import Connection
from apps.runs import queries
from apps.runs.worker.calls import CallsInFlight, Lease
from apps.runs.worker.slots import Slots


class Heartbeat:
    """It has a connection of its own, so that a busy pool cannot make a worker look dead."""

    def __init__(self, worker_id: UUID, slots: Slots, calls: CallsInFlight) -> None:
        self.interval = min(1.0, settings.LEASE_SECONDS / 4)
        self.dropped: set[Lease] = set()
        """Leased to this worker but held by none of its tasks, as when the answer to a commit was lost."""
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
        # Seen twice, because a claim is committed a moment before its task holds it.
        self.dropped, self._unheld = unheld & self._unheld, unheld

    def _renew(self) -> set[Lease]:
        database = postgres.current()
        if self._connection and not self._connection.is_reusable:
            self._connection.close()
        if self._connection is None or self._connection.closed:
            self._connection = database.connect_outside_pool()
        worker = {"id": self._worker_id, "name": socket.gethostname(), "slots": self._slots.on_offer}
        with database.wrap_database_errors:
            lease = {"lease": settings.LEASE_SECONDS, "backend_pid": self._connection.backend_pid}
            rows = self._connection.execute(queries.HEARTBEAT, worker | lease)
            return {Lease(*row) for row in rows}
