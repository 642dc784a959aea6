"""Borrowing a database connection. A process has hundreds of threads and waiters, and a handful of connections."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from django.conf import settings
from django.db import connection

from apps.core.postgres import base as postgres

T = TypeVar("T")

_shared = ThreadPoolExecutor(settings.DATABASE_POOL_SIZE, thread_name_prefix="database")
_reserved = ThreadPoolExecutor(1, thread_name_prefix="database-reserve")
_threads = ContextVar("threads", default=_shared)


@contextmanager
def borrowed() -> Iterator[None]:
    """Any connection that the block uses goes back to the pool at its end."""
    try:
        yield
    finally:
        connection.close()


@contextmanager
def on_reserved_thread() -> Iterator[None]:
    """In the block, `off_loop` does not queue behind other requests, even if they block all the shared threads."""
    token = _threads.set(_reserved)
    try:
        yield
    finally:
        _threads.reset(token)


async def off_loop(function: Callable[[], T]) -> T:
    """The wait for a thread counts as waiting for the database, so a queue behind a silent one fails all at once."""
    queued_at = time.monotonic()

    def call() -> T:
        postgres.current().waiting_since = queued_at
        with borrowed():
            return function()

    return await asyncio.get_running_loop().run_in_executor(_threads.get(), call)
