"""A worker's slots: one for each call in flight."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from uuid import UUID

from django.conf import settings

from apps.runs.dispatch import fairness, publisher
from apps.runs.dispatch.fairness import SlotUsage
from ctxmesh.engine.effects import ExecuteMessage

CONSUMER_SILENCE_SECONDS = 5


class Slots:
    def __init__(self, worker_id: UUID, size: int) -> None:
        self.size = size
        self.draining = False
        self._worker_id = worker_id
        self._busy: Counter[str] = Counter()
        self._consumed_at = -float("inf")
        self._lock = Lock()

    def note_consuming(self) -> None:
        """Called from the consumer's own loop, which stands still while it has no broker."""
        self._consumed_at = time.monotonic()

    @property
    def on_offer(self) -> int:
        consuming = time.monotonic() - self._consumed_at < CONSUMER_SILENCE_SECONDS
        return self.size if consuming and not self.draining else 0

    @property
    def in_use(self) -> int:
        with self._lock:
            return self._busy.total()

    @contextmanager
    def taken(self, namespace: str) -> Iterator[bool]:
        """Yield whether the namespace got a slot. Either way, the end of the block lets more of the backlog in."""
        with self._lock:
            granted = not self.draining and fairness.may_take_slot(self.size, self._busy, namespace)
            self._busy[namespace] += granted
        try:
            yield granted
        finally:
            with self._lock:
                was_full = self._busy.total() >= self.size
                self._busy[namespace] -= granted
                self._busy = +self._busy
            self.report(urgent=was_full)

    def report(self, taken: ExecuteMessage | None = None, urgent: bool = False) -> None:
        publisher.report(publisher.SlotReport(self._worker_id, self._usage, taken), urgent)

    def _usage(self) -> SlotUsage:
        with self._lock:
            return SlotUsage(self.on_offer, dict(self._busy), time.time() + settings.LEASE_SECONDS)
