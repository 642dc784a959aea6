"""Borrowing a database connection. A process has hundreds of threads and waiters, and a handful of connections."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from django.conf import settings
from django.db import connection

T = TypeVar("T")

_threads = ThreadPoolExecutor(settings.DATABASE_POOL_SIZE, thread_name_prefix="database")


@contextmanager
def borrowed() -> Iterator[None]:
    """Any connection that the block uses goes back to the pool at its end."""
    try:
        yield
    finally:
        connection.close()


async def off_loop(function: Callable[[], T]) -> T:
    def call() -> T:
        with borrowed():
            return function()

    return await asyncio.get_running_loop().run_in_executor(_threads, call)
