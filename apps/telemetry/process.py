"""Telemetry for the life of an API or a worker process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from apps.core.periodic import PeriodicTask
from apps.telemetry import metrics


@contextmanager
def counting() -> Iterator[None]:
    stopped = threading.Event()
    PeriodicTask(metrics.flush, metrics.FLUSH_SECONDS).start(stopped)
    try:
        yield
    finally:
        stopped.set()
        metrics.flush()
