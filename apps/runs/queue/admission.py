"""Letting due runs into the broker. The backlog stays in PostgreSQL; Redis only knows which messages are out."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from django.conf import settings

from apps.core import redis
from apps.runs.engine import store
from apps.runs.queue import canvas, shares
from apps.runs.queue.shares import Usage
from apps.runs.queue.tickets import Ticket

FLEET = "ctxmesh:fleet"
BACKLOGGED = "ctxmesh:backlogged"


def _out(namespace: str) -> str:
    return f"ctxmesh:tickets:{namespace}"


def report(pipe: Any, worker_id: UUID, usage: Usage) -> None:
    pipe.hset(FLEET, str(worker_id), json.dumps(usage))


def forget(pipe: Any, tickets: Sequence[Ticket]) -> None:
    for ticket in tickets:
        pipe.zrem(_out(ticket.namespace), ticket.key)


def admit(pipe: Any, offered: Sequence[Ticket], backlogged: Collection[str]) -> None:
    """Send `pipe`, then as many messages as there is room for: the namespace that holds least goes first."""
    *_, workers, flagged = pipe.hgetall(FLEET).smembers(BACKLOGGED).execute()
    behind = {*backlogged, *(name.decode() for name in flagged)}
    namespaces = list(behind | {ticket.namespace for ticket in offered})
    if not namespaces:
        return
    fleet = [usage for text in workers.values() if (usage := Usage(*json.loads(text))).valid_until > time.time()]
    for namespace in namespaces:
        pipe.zrange(_out(namespace), 0, -1)
    out = {name: {key.decode() for key in keys} for name, keys in zip(namespaces, pipe.execute(), strict=True)}
    in_broker = {name: len(keys) for name, keys in out.items()}

    for namespace in sorted(namespaces, key=lambda name: shares.held(fleet, name) + in_broker[name]):
        room = shares.room(fleet, in_broker, namespace, settings.BROKER_SHARE)
        if namespace not in behind:
            tickets = [ticket for ticket in offered if ticket.namespace == namespace]
        elif room:
            due = _oldest_due(namespace, room + 1 + len(out[namespace]))
            tickets = [ticket for ticket in due if ticket.key not in out[namespace]]
        else:
            pipe.sadd(BACKLOGGED, namespace).execute()
            continue
        in_broker[namespace] += _send(pipe, namespace, tickets[:room], more=len(tickets) > room)


def forget_lost(namespaces: Collection[str]) -> None:
    """A ticket that is old although the broker is empty went down with a process. Its run can then be sent again."""
    client = redis.client()
    age = settings.LEASE_SECONDS * (4 if client.llen(settings.CELERY_TASK_DEFAULT_QUEUE) else 0.5)
    with client.pipeline(transaction=False) as pipe:
        for namespace in namespaces:
            pipe.zremrangebyscore(_out(namespace), 0, time.time() - age)
        pipe.execute()


def forget_workers(worker_ids: Collection[UUID]) -> None:
    redis.client().hdel(FLEET, *map(str, worker_ids))


def _send(pipe: Any, namespace: str, tickets: list[Ticket], more: bool) -> int:
    for ticket in tickets:
        pipe.zadd(_out(namespace), {ticket.key: time.time()}, nx=True)
    (pipe.sadd if more else pipe.srem)(BACKLOGGED, namespace)
    mine = [ticket for ticket, is_new in zip(tickets, pipe.execute(), strict=False) if is_new]
    canvas.send(mine)
    return len(tickets)


def _oldest_due(namespace: str, limit: int) -> list[Ticket]:
    rows = store.execute(
        "SELECT id, parent_id, due_at FROM runs_run WHERE namespace = %s AND due_at <= now() ORDER BY due_at LIMIT %s",
        [namespace, limit],
    )
    return [Ticket.from_row(namespace, *row) for row in rows]
