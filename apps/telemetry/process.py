"""Telemetry for the life of an API or a worker process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from apps.core import connections
from apps.core.periodic import PeriodicTask
from apps.telemetry import counts, metrics


@contextmanager
def counting() -> Iterator[None]:
    """Add this process's counts to the fleet's every few seconds, and once more at the end."""
    stopped = threading.Event()
    PeriodicTask(counts.sums.flush, metrics.FLUSH_SECONDS).start(stopped)
    try:
        yield
    finally:
        stopped.set()
        with connections.borrowed():
            counts.sums.flush()
