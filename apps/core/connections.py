"""Borrowing a database connection. A process has hundreds of threads and waiters, and a handful of connections."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.conf import settings
from django.db import connection

from apps.core.fairness import FairExecutor
from apps.core.postgres import base as postgres

T = TypeVar("T")

_shared = FairExecutor(settings.DATABASE_POOL_SIZE, "database")
_reserved = FairExecutor(1, "database-reserve")
_threads = ContextVar("threads", default=_shared)

credential: ContextVar[bytes | None] = ContextVar("credential", default=None)
"""What the request that this task serves came with: a token, a cookie or neither. It is not yet verified."""


@contextmanager
def borrowed() -> Iterator[None]:
    """Give any connection that the block uses back to the pool at its end."""
    try:
        yield
    finally:
        connection.close()


@contextmanager
def on_reserved_thread() -> Iterator[None]:
    """Keep the block's `off_loop` from queueing behind other requests, even if they block all the shared threads."""
    token = _threads.set(_reserved)
    try:
        yield
    finally:
        _threads.reset(token)


async def off_loop(function: Callable[[], T]) -> T:
    """Return the function's result, from a thread that may use the database.

    The wait for a thread counts as waiting for the database, so a queue behind a silent one fails all at once.
    """
    queued_at = time.monotonic()

    def call() -> T:
        postgres.current().waiting_since = queued_at
        with borrowed():
            return function()

    return await asyncio.wrap_future(_threads.get().submit(call, credential.get()))
