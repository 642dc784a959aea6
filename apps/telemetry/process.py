"""Telemetry for the life of an API or a worker process."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

from django.conf import settings

from apps.runs.worker.chores import Chore
from apps.telemetry import tally


@contextmanager
def counting() -> Iterator[None]:
    stopped = threading.Event()
    Chore(tally.flush, tally.FLUSH_SECONDS).start(stopped)
    try:
        yield
    finally:
        stopped.set()
        tally.flush()


def exporting_spans() -> AbstractContextManager[None]:
    return import_module("apps.telemetry.tracing").traced_worker() if settings.TRACING else nullcontext()
