"""Letting due runs into the broker. The backlog stays in PostgreSQL; Redis only knows which messages are out."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from apps.core import redis
from apps.core.prepared import execute
from apps.runs import queries
from apps.runs.dispatch import canvas, fairness
from apps.runs.dispatch.fairness import SlotUsage
from ctxmesh.engine.effects import ExecuteMessage

FLEET = "ctxmesh:fleet"
BACKLOGGED = "ctxmesh:backlogged"


def report(pipe: Any, worker_id: UUID, usage: SlotUsage) -> None:
    pipe.hset(FLEET, str(worker_id), json.dumps(usage))


def forget(pipe: Any, taken: Sequence[ExecuteMessage]) -> None:
    for message in taken:
        pipe.zrem(_in_broker(message.namespace), message.key)


def admit(pipe: Any, offered: Sequence[ExecuteMessage], backlogged: Collection[str]) -> bool:
    """Send `pipe`, then as many messages as there is room for, and return whether any had to stay behind.

    The namespace that holds least goes first.
    """
    *_, workers, flagged = pipe.hgetall(FLEET).smembers(BACKLOGGED).execute()
    behind = {*backlogged, *(name.decode() for name in flagged)}
    namespaces = list(behind | {message.namespace for message in offered})
    if not namespaces:
        return False
    fleet = _fleet(workers)
    for namespace in namespaces:
        pipe.zrange(_in_broker(namespace), 0, -1)
    out = {name: {key.decode() for key in keys} for name, keys in zip(namespaces, pipe.execute(), strict=True)}
    counts, has_backlog = {name: len(keys) for name, keys in out.items()}, False
    for namespace in sorted(namespaces, key=lambda name: fairness.held(fleet, name) + counts[name]):
        room = fairness.room(fleet, counts, namespace, settings.BROKER_SHARE)
        if namespace not in behind:
            messages = [message for message in offered if message.namespace == namespace]
        elif room:
            due = _oldest_due(namespace, room + 1 + len(out[namespace]))
            messages = [message for message in due if message.key not in out[namespace]]
        else:
            has_backlog = True
            pipe.sadd(BACKLOGGED, namespace).execute()
            continue
        has_backlog |= len(messages) > room
        counts[namespace] += _send(pipe, namespace, messages[:room], more=len(messages) > room)
    return has_backlog


def forget_lost(namespaces: Collection[str]) -> None:
    """Forget messages that are old although the broker is empty. They were lost, and can now be sent again."""
    client = redis.client()
    age = settings.LEASE_SECONDS * (4 if client.llen(settings.CELERY_TASK_DEFAULT_QUEUE) else 0.5)
    with client.pipeline(transaction=False) as pipe:
        for namespace in namespaces:
            pipe.zremrangebyscore(_in_broker(namespace), 0, time.time() - age)
        pipe.execute()


def forget_workers(worker_ids: Collection[UUID]) -> None:
    redis.client().hdel(FLEET, *map(str, worker_ids))


def _fleet(reports: dict[bytes, bytes]) -> list[SlotUsage]:
    """Return the reports that are still valid, and delete the others. Every worker that stops leaves one."""
    now, usages = time.time(), {UUID(key.decode()): SlotUsage(*json.loads(text)) for key, text in reports.items()}
    if lapsed := [worker_id for worker_id, usage in usages.items() if usage.valid_until <= now]:
        forget_workers(lapsed)
    return [usage for usage in usages.values() if usage.valid_until > now]


def _in_broker(namespace: str) -> str:
    return f"ctxmesh:messages:{namespace}"


def _send(pipe: Any, namespace: str, messages: list[ExecuteMessage], more: bool) -> int:
    for message in messages:
        pipe.zadd(_in_broker(namespace), {message.key: time.time()}, nx=True)
    (pipe.sadd if more else pipe.srem)(BACKLOGGED, namespace)
    canvas.send(message for message, is_new in zip(messages, pipe.execute(), strict=False) if is_new)
    return len(messages)


def _oldest_due(namespace: str, limit: int) -> list[ExecuteMessage]:
    rows = execute(queries.OLDEST_DUE, [namespace, timezone.now(), limit])
    return [ExecuteMessage.from_row(namespace, *row) for row in rows]
