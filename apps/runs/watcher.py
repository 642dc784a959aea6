"""Waking the requests of one API process when their runs change: one subscription and one poll for all of them."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cache
from uuid import UUID

from cachetools import LRUCache, TTLCache
from django.db import DatabaseError, InterfaceError

from apps.core import connections
from apps.runs import pubsub
from apps.runs.models import Run, Stream
from ctxmesh.failures import AT_REST
from ctxmesh.jsontext import Json

POLL_SECONDS = 1
MAX_DELTAS = 10_000
MAX_WRITTEN_CHARACTERS = 8_000_000
WRITTEN_SECONDS = 60


class Watch:
    """One request's interest in a run or a stream."""

    def __init__(self, run_id: UUID | None = None) -> None:
        self.run_id = run_id
        self.seen = 0
        """The last `seq` of the stream that its reader has dealt with."""
        self.changed = False
        self.deltas: deque[Json] = deque(maxlen=MAX_DELTAS)
        self._woken = asyncio.Event()

    def wake(self, changed: bool = True) -> None:
        self.changed |= changed
        self._woken.set()

    async def wait(self, seconds: float) -> bool:
        """Wait to be woken. Return False if nothing happened in that time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
            self._woken.clear()
            return True
        return False


class Watcher:
    def __init__(self) -> None:
        self._by_run: dict[str, set[Watch]] = {}
        self._by_stream: dict[str, set[Watch]] = {}
        self._rested: LRUCache[str, bool] = LRUCache(10_000)
        # What each root run has written of its turn, as one delta. An agent often starts before its reader connects.
        self._written: TTLCache[str, Json] = TTLCache(MAX_WRITTEN_CHARACTERS, WRITTEN_SECONDS, getsizeof=_size)
        # Each has a new context, or it would share the threads of the request that happened to come first.
        self._tasks = [
            asyncio.create_task(pubsub.listen(pubsub.CHANGES, self._notice), context=Context()),
            asyncio.create_task(self._poll_forever(), context=Context()),
        ]

    @contextmanager
    def until_at_rest(self, run_id: UUID) -> Iterator[Watch]:
        with _watching(self._by_run, run_id, Watch()) as watch:
            if self._rested.pop(str(run_id), False):  # between the request's read and now
                watch.wake()
            yield watch

    @contextmanager
    def events(self, stream_id: UUID, run_id: UUID | None) -> Iterator[Watch]:
        with _watching(self._by_stream, stream_id, Watch(run_id)) as watch:
            if written := self._written.get(str(run_id)):
                watch.deltas.append(written)
            yield watch

    def _notice(self, notice: Json) -> None:
        for run_id in notice.get("resting", ()):
            self._rested[run_id] = True
            self._written.pop(run_id, None)
            for watch in self._by_run.get(run_id, ()):
                watch.wake()
        for stream_id in notice.get("streams", ()):
            for watch in self._by_stream.get(stream_id, ()):
                watch.wake()
        if delta := notice.get("delta"):
            if len(delta["runs"]) == 1:
                self._remember(delta["event"])
            for watch in self._by_stream.get(delta["stream"], ()):
                if watch.run_id is None or str(watch.run_id) in delta["runs"]:
                    watch.deltas.append(delta["event"])
                    watch.wake(changed=False)

    def _remember(self, event: Json) -> None:
        run_id, data = event["runId"], event["data"]
        earlier = self._written.pop(run_id, None)
        text = earlier["data"]["text"] if earlier and earlier["data"]["turn"] == data["turn"] and data["offset"] else ""
        whole = {**event, "data": {**data, "offset": 0, "text": text + data["text"]}}
        if data["offset"] == len(text) and _size(whole) <= MAX_WRITTEN_CHARACTERS:
            self._written[run_id] = whole

    async def _poll_forever(self) -> None:
        await asyncio.sleep(0.05)  # soon, for what happened before the subscription
        while True:
            self._written.expire()  # or a quiet process would keep a user's text, even once that had been erased
            if self._by_run or self._by_stream:
                with suppress(DatabaseError, InterfaceError):
                    await self._poll(list(self._by_run), list(self._by_stream))
            await asyncio.sleep(POLL_SECONDS)

    async def _poll(self, run_ids: list[str], stream_ids: list[str]) -> None:
        resting = Run.objects.filter(id__in=run_ids, status__in=AT_REST).values_list("id", flat=True)
        streams = Stream.objects.filter(id__in=stream_ids).values_list("id", "last_seq")
        await connections.off_loop(lambda: (len(resting), len(streams)))
        self._notice({"resting": map(str, resting)})
        last_seqs = {str(stream_id): last_seq for stream_id, last_seq in streams}
        for stream_id in stream_ids:
            for watch in self._by_stream.get(stream_id, ()):
                if watch.seen < last_seqs.get(stream_id, math.inf):  # one that is missing has been erased
                    watch.wake()


def _size(event: Json) -> int:
    return 1000 + len(event["data"]["text"])  # the rest of an event takes about that much memory


@contextmanager
def _watching(watches: dict[str, set[Watch]], key: UUID, watch: Watch) -> Iterator[Watch]:
    group = watches.setdefault(str(key), set())
    group.add(watch)
    try:
        yield watch
    finally:
        group.remove(watch)
        if not group:
            del watches[str(key)]


@cache
def watcher() -> Watcher:
    """Return this process's watcher. Call it on the event loop."""
    return Watcher()
