"""A worker's event loop, where all its outbound calls run. There, a deadline or a cancel is a cancelled future."""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import UUID

import uvloop

from apps.core import connections
from apps.runs import notices
from apps.runs.engine.tree import Claim

T = TypeVar("T")
Lease = tuple[UUID, int]

_closers: list[Callable[[], Coroutine[Any, Any, object]]] = []


def on_stop(close: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """For what lives on the loop as long as the worker does, such as a pool of connections."""
    _closers.append(close)


class Calls:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._held: dict[Lease, Future[Any] | None] = {}
        threading.Thread(target=self._loop.run_forever, name="calls", daemon=True).start()
        self._listener = self.submit(notices.listen(notices.ABORTS, self._abort_runs))

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def stop(self) -> None:
        for close in _closers:
            self.submit(close()).result()

    @contextmanager
    def holding(self, claim: Claim) -> Iterator[None]:
        self._held[claim.run_id, claim.attempt] = None
        try:
            yield
        finally:
            del self._held[claim.run_id, claim.attempt]

    def make(self, claim: Claim) -> Any:
        """The answer to a claim that is held. Raises `concurrent.futures.CancelledError` if the call is aborted."""
        with connections.borrowed():
            coroutine = claim.work()
        future = self._held[claim.run_id, claim.attempt] = self.submit(coroutine)
        return future.result()

    def held(self) -> set[Lease]:
        return set(self._held.copy())

    def abort(self, leases: Collection[Lease]) -> None:
        for lease in leases:
            if future := self._held.get(lease):
                future.cancel()

    def _abort_runs(self, run_ids: list[str]) -> None:
        ended = set(map(UUID, run_ids))
        self.abort([lease for lease in self.held() if lease[0] in ended])
