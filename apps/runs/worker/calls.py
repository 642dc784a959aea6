"""A worker's event loop, where all its outbound calls run. There, a deadline or a cancel is a cancelled future."""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import uvloop

T = TypeVar("T")

_closers: list[Callable[[], Coroutine[Any, Any, object]]] = []


class Lease(NamedTuple):
    run_id: UUID
    attempt: int


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


def on_stop(close: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """Have something closed that lives on the loop as long as the worker does, such as a pool of connections."""
    _closers.append(close)


def stop() -> None:
    for close in _closers:
        submit(close()).result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="calls", daemon=True).start()
    return loop


class CallsInFlight:
    """The leases that this worker's threads hold, each with its call, so that it can be aborted."""

    def __init__(self) -> None:
        self._held: dict[Lease, Future[Any] | None] = {}

    @contextmanager
    def holding(self, lease: Lease) -> Iterator[None]:
        self._held[lease] = None
        try:
            yield
        finally:
            del self._held[lease]

    def wait_for(self, lease: Lease, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run the call of a lease that is held. Raises `concurrent.futures.CancelledError` if it is aborted."""
        future: Future[T] = submit(coroutine)
        self._held[lease] = future
        return future.result()

    def held(self) -> set[Lease]:
        return set(self._held.copy())

    def abort(self, leases: Collection[Lease]) -> None:
        for lease in leases:
            if future := self._held.get(lease):
                future.cancel()

    def abort_runs(self, run_ids: list[str]) -> None:
        ended = set(map(UUID, run_ids))
        self.abort([lease for lease in self.held() if lease.run_id in ended])
