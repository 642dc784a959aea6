"""Responses that outlast their view: `?wait` and event streams. They hold no thread and no connection meanwhile."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast
from uuid import UUID

from cachetools import LRUCache
from django.db import DatabaseError, InterfaceError
from django.db.models import QuerySet
from django.http import HttpResponseBase, StreamingHttpResponse
from rest_framework.request import Request

from apps.core import connections
from apps.core.authentication import authenticate, bearer
from apps.core.pagination import first_rows, paginate
from apps.runs import visibility
from apps.runs.models import Event, Run, Stream
from apps.runs.watcher import watcher
from ctxmesh import guests, jsontext
from ctxmesh.engine.runs import event_json
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.failures import AT_REST
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

MAX_BATCH_ROWS = 500
KEEP_ALIVE_SECONDS = 15
RECHECK_SECONDS = 5


async def at_rest(run: Run, seconds: float) -> Run:
    """Return the run once it is final or needs a person, or else as it is after `seconds`."""
    ends = time.monotonic() + seconds
    with watcher().until_at_rest(run.id) as watch:
        while run.status not in AT_REST and (left := ends - time.monotonic()) > 0:
            await watch.wait(left)
            with suppress(DatabaseError, InterfaceError):
                latest = await connections.off_loop(partial(visibility.load, run.id))
                run = latest or run
    return run


def answer_at_rest(caller: Caller, run: Run, seconds: float) -> HttpResponseBase:
    async def body() -> AsyncIterator[bytes]:
        yield jsontext.dumps(visibility.shown(caller, await at_rest(run, min(seconds, _seconds_left(caller)))))

    return StreamingHttpResponse(body(), content_type="application/json")


def _seconds_left(caller: Caller) -> float:
    """Return the time until the caller's token expires. No response outlasts it."""
    return caller.expires_at.timestamp() - time.time() if caller.expires_at else math.inf


class _Batch(NamedTuple):
    events: list[Json]
    seen: int
    """The last `seq` that the reader need not ask for again."""
    has_more: bool
    is_last: bool
    """The run has ended, or the conversation has been erased."""


@dataclass(frozen=True)
class Feed:
    """The events of a run and its descendants or, with no run, of a whole conversation."""

    stream_id: UUID
    namespace: str
    owner_id: int
    events: QuerySet[Event]
    run_id: UUID | None = None
    is_for_a_guest: bool = False

    def respond(self, request: Request) -> Json:
        caller = cast(Caller, request.user)
        if caller.is_guest(self.namespace) and not self.is_for_a_guest:
            return replace(self, events=visibility.for_a_guest(self.events), is_for_a_guest=True).respond(request)
        if "text/event-stream" not in request.headers.get("Accept", ""):
            return paginate(request, self.events, ["seq"], self._shown)
        after = request.headers.get("Last-Event-ID") or "0"
        if not (after.isascii() and after.isdecimal() and len(after) < 19):
            raise invalid("The request is malformed", [Fault(("Last-Event-ID",), "should be an event's seq")])
        token = bearer(request)

        def may_read() -> bool:
            reader = authenticate(token)
            return visibility.can_see(
                reader.admitted() if self.is_for_a_guest else reader, self.namespace, self.owner_id
            )

        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingHttpResponse(self._stream(caller, int(after), may_read), "text/event-stream", headers=headers)

    async def _stream(self, caller: Caller, after: int, may_read: Callable[[], bool]) -> AsyncIterator[bytes]:
        """Yield events until the run ends, the reader loses access, or an error comes. The client may resume."""
        checked = time.monotonic()
        speakers: LRUCache[str, bool] = LRUCache(MAX_BATCH_ROWS)
        with watcher().events(self.stream_id, self.run_id) as watch, suppress(DatabaseError, InterfaceError, Refusal):
            watch.seen, watch.changed = after, True
            yield b": connected\n\n"
            while _seconds_left(caller) > 0:
                if time.monotonic() - checked > RECHECK_SECONDS and (watch.changed or watch.deltas):
                    checked = time.monotonic()
                    if not await connections.off_loop(may_read):
                        return
                is_stale, watch.changed = watch.changed, False
                batch = await connections.off_loop(lambda: self._read(watch.seen)) if is_stale else None
                while watch.deltas:  # after the read, or text that came meanwhile would follow the end of its run
                    delta = watch.deltas.popleft()
                    if delta := await self._for_a_guest(delta, speakers) if self.is_for_a_guest else delta:
                        yield b"data: %b\n\n" % jsontext.dumps(delta)
                if batch:
                    events, watch.seen, has_more, ended = batch
                    yield b"".join(b"id: %d\ndata: %b\n\n" % (each["seq"], jsontext.dumps(each)) for each in events)
                    if has_more:
                        watch.wake()
                    elif ended:
                        return
                if not await watch.wait(min(KEEP_ALIVE_SECONDS, _seconds_left(caller))):
                    yield b": keep-alive\n\n"

    async def _for_a_guest(self, delta: Json, speakers: LRUCache[str, bool]) -> Json:
        """Return the live text if its run is one that a guest sees, or else None. `speakers` remembers which are."""
        if (run_id := delta["runId"]) not in speakers:
            seen = Run.objects.filter(visibility.STARTED_BY_A_PERSON, id=run_id)
            speakers[run_id] = await connections.off_loop(seen.exists)
        return guests.event(delta) if speakers[run_id] and delta["type"] in guests.EVENTS else None

    def _shown(self, event: Event) -> Json:
        return guests.event(event_json(event)) if self.is_for_a_guest else event_json(event)

    def _read(self, after: int) -> _Batch:
        # In this order: all that was committed with these two facts is then visible to the query for events.
        ended = self.run_id is not None and not Run.objects.filter(id=self.run_id, finished_at=None).exists()
        last = Stream.objects.filter(id=self.stream_id).values_list("last_seq", flat=True).first()
        if last is None:
            return _Batch([], after, has_more=False, is_last=True)
        rows, has_more = first_rows(self.events.filter(seq__gt=after), ["seq"], MAX_BATCH_ROWS)
        reached = rows[-1].seq if rows else after
        return _Batch(list(map(self._shown, rows)), reached if has_more else max(reached, last), has_more, ended)
