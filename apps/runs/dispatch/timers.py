"""The sorted set in Redis of the moments at which runs are to be woken. It is rebuilt from PostgreSQL."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet

from apps.core import redis
from apps.registry.models import Namespace
from apps.runs import pubsub
from apps.runs.models import Run
from ctxmesh.engine.effects import Timer

TIMERS = "ctxmesh:timers"
COMPLETE = "ctxmesh:timers:complete"
"""This key is missing if the set may lack timers, as after a flush."""
POLL_SECONDS = 1
"""A scheduler looks this often, so it need be told only of a timer that is nearer than that."""
BATCH = 500

_POP = """
local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
if #due > 0 then redis.call('ZREM', KEYS[1], unpack(due)) end
return {due, redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or 'inf', redis.call('EXISTS', KEYS[2])}
"""


class Popped(NamedTuple):
    run_ids: list[UUID]
    next_at: float
    """When the next timer is due, as a Unix time."""
    is_complete: bool


def update(pipe: Any, added: Sequence[Timer], removed: Sequence[Timer] = ()) -> None:
    """Add to the pipeline the commands that set and clear these timers."""
    if added:
        pipe.zadd(TIMERS, {_member(timer): timer.at.timestamp() for timer in added})
        if min(added).at.timestamp() < time.time() + 2 * POLL_SECONDS:
            pipe.publish(pubsub.TIMERS, "null")
    if removed:
        pipe.zrem(TIMERS, *map(_member, removed))


def pop_due() -> Popped:
    """Take timers that are due, each for one worker alone."""
    due, next_at, is_complete = redis.client().execute_command("EVAL", _POP, 2, TIMERS, COMPLETE, time.time(), BATCH)
    return Popped([UUID(member[:32].decode()) for member in due], float(next_at), bool(is_complete))


def rebuild() -> None:
    """Set a timer for every run that waits for a time, unless another worker is doing that."""
    client = redis.client()
    if client.set(COMPLETE, "", nx=True, ex=30):  # it lapses if this worker does not get to the end
        timers = _stored()
        while batch := list(islice(timers, BATCH)):
            with client.pipeline(transaction=False) as pipe:
                update(pipe, batch)
                pipe.expire(COMPLETE, 30)
                pipe.execute()
        client.persist(COMPLETE)


def _member(timer: Timer) -> str:
    # With its time in its name, an old timer's removal and a new one's addition can arrive in either order.
    return f"{timer.run_id.hex}@{timer.at.timestamp():.6f}"


def _stored() -> Iterator[Timer]:
    for namespace in Namespace.objects.values_list("name", flat=True):
        yield from _in_order(Run.objects.filter(namespace=namespace), "due_at")
    yield from _in_order(Run.objects.all(), "deadline")


def _in_order(runs: QuerySet[Run], column: str) -> Iterator[Timer]:
    rows, later = runs.order_by(column, "id").values_list(column, "id"), Q(**{f"{column}__isnull": False})
    while page := [Timer(*row) for row in rows.filter(later)[: 10 * BATCH]]:
        yield from page
        at, run_id = page[-1]
        later = Q(**{f"{column}__gte": at}) & (Q(**{f"{column}__gt": at}) | Q(id__gt=run_id))
