"""The Celery messages: a chain for one child, a chord for several."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from celery import Signature, chord, signature
from celery.backends.redis import RedisBackend
from kombu.transport import redis as kombu_redis

from apps.core import redis
from apps.runs.queue.tickets import Ticket

EXECUTE = "ctxmesh.execute"
RESUME = "ctxmesh.resume"
_UNDESCRIBED: dict[str, Any] = {"argsrepr": "", "kwargsrepr": ""}  # for monitors, and slow to make


def send(tickets: Iterable[Ticket]) -> None:
    by_parent: dict[str, list[Signature[Any]]] = defaultdict(list)
    for ticket in tickets:
        by_parent[ticket.parent_id].append(signature(EXECUTE, args=tuple(ticket), immutable=True, **_UNDESCRIBED))
    for root in by_parent.pop("", ()):
        root.apply_async()
    for parent_id, children in by_parent.items():
        if len(children) == 1:
            children[0].apply_async(chain=[_resume(parent_id)])
        else:
            chord(children, _resume(parent_id)).apply_async()


def send_resume(run_id: UUID) -> None:
    _resume(str(run_id)).apply_async()


def _resume(run_id: str) -> "Signature[Any]":
    return signature(RESUME, args=(run_id,), immutable=True)


class Transport(kombu_redis.Transport):
    """kombu's Redis broker, on connections that leave a server which has been demoted."""

    class Channel(kombu_redis.Channel):
        connection_class = redis.PrimaryConnection
        connection_class_ssl = redis.PrimarySSLConnection


class ChordCounters(RedisBackend):
    """Redis counts a chord's members. Nothing waits for a result, so nothing subscribes to one."""

    connparams: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.connparams["connection_class"] = redis.connection_class()

    def on_task_call(self, producer: Any, task_id: str) -> None:
        pass

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        return result

    def remove_pending_result(self, result: Any) -> Any:
        return result
