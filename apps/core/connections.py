"""Borrowing a database connection. A process has hundreds of threads and waiters, and a handful of connections."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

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

_has_paused: ContextVar[bool | None] = ContextVar("has_paused", default=None)
"""Whether this thread's `off_loop` function is on its second try. It is None outside of one."""


class _Paused(BaseException):
    """Unwinds a function until a future is done. It is no `Exception`, so that no handler makes a response of it."""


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
    try:
        return await _on_thread(function, has_paused=False)
    except _Paused as paused:
        await asyncio.wrap_future(paused.args[0])
    return await _on_thread(function, has_paused=True)


def pause_for(start: Callable[[], Future[Any]]) -> None:
    """Wait for something slow that `start` sets going, without holding one of the shared threads.

    Inside `off_loop`, the function is unwound and later starts again, and this call then returns at once. So it must
    come before the function has committed anything.
    """
    if (has_paused := _has_paused.get()) is None:
        start().result()
    elif not has_paused and not (future := start()).done():
        raise _Paused(future)


async def _on_thread(function: Callable[[], T], has_paused: bool) -> T:
    queued_at = time.monotonic()

    def call() -> T:
        _has_paused.set(has_paused)
        with postgres.waiting_since(queued_at), borrowed():
            return function()

    return await asyncio.wrap_future(_threads.get().submit(call, credential.get()))
