"""A worker's event loop, where its tasks and its outbound calls run. A deadline or a cancel is a cancelled future."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import uvloop

from apps.core import connections

T = TypeVar("T")

MAX_THREADS, MAX_THREADS_PER_NAMESPACE = 1024, 32
MAX_CALLS_PER_PASS = 16
BACKGROUND_GRACE_SECONDS = 3

_threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="blocking")
_shares: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_THREADS_PER_NAMESPACE))
_allowances: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(MAX_CALLS_PER_PASS))
_background: set[asyncio.Task[Any]] = set()
_closers: list[Callable[[], Coroutine[Any, Any, object]]] = []


class Lease(NamedTuple):
    run_id: UUID
    attempt: int


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, loop())


async def in_thread(namespace: str, function: Callable[[], T]) -> T:
    """Return the result of a function that may block or use the database. No namespace can take all the threads."""

    def call() -> T:
        with connections.borrowed():
            return function()

    async with _shares[namespace]:
        return await loop().run_in_executor(_threads, copy_context().run, call)


async def pace(namespace: str) -> None:
    """Wait until the namespace may begin another call. It begins only a few in each pass of the loop.

    A call takes about ten passes, so a flood that made each of them long would slow every other namespace's calls.
    """
    await _allowances[namespace].acquire()
    loop().call_soon(_allowances[namespace].release)


def in_background(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that may outlive its call. A worker that stops gives it a little time to finish."""
    _background.add(task := asyncio.create_task(coroutine))  # the loop itself keeps only a weak reference
    task.add_done_callback(_background.discard)
    return task


def on_stop(close: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Have something closed that lives on the loop as long as the worker does, such as a pool of connections."""
    _closers.append(close)


async def stop() -> None:
    if _background:
        await asyncio.wait(_background, timeout=BACKGROUND_GRACE_SECONDS)
    for close in _closers:
        await close()


@cache
def loop() -> asyncio.AbstractEventLoop:
    made = uvloop.new_event_loop()
    threading.Thread(target=made.run_forever, name="calls", daemon=True).start()
    return made


class CallsInFlight:
    """The leases that this worker's tasks hold, each with its call, so that it can be aborted."""

    def __init__(self) -> None:
        self._held: dict[Lease, asyncio.Task[Any] | None] = {}

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[None]:
        self._held[lease] = None
        try:
            yield
        finally:
            del self._held[lease]

    async def wait_for(self, lease: Lease, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run the call of a lease, and raise `asyncio.CancelledError` if it is aborted.

        Await nothing between taking hold of the lease and this, or an abort could find no call to cancel.
        """
        call = asyncio.create_task(coroutine)
        self._held[lease] = call
        return await call

    def held(self) -> set[Lease]:
        return set(self._held.copy())

    def abort(self, leases: Collection[Lease]) -> None:
        """Cancel these calls, from any thread."""

        def cancel() -> None:
            for call in filter(None, map(self._held.get, leases)):
                if not call.cancelling():  # a second cancel would cut its tidying short
                    call.cancel()

        if leases:
            loop().call_soon_threadsafe(cancel)

    def abort_runs(self, run_ids: list[str]) -> None:
        ended = set(map(UUID, run_ids))
        self.abort([lease for lease in self.held() if lease.run_id in ended])
