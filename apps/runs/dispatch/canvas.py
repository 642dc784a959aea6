"""The Celery messages: a chain for one child, a chord for several."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from celery import Signature, chord, signature
from celery.backends.redis import RedisBackend

from apps.core import redis
from ctxmesh.engine.effects import ExecuteMessage, ResumeMessage

EXECUTE = "ctxmesh.execute"
RESUME = "ctxmesh.resume"
# Descriptions are for monitors, and a list in Redis needs no declaring. Both are slow.
_OPTIONS: dict[str, Any] = {"argsrepr": "", "kwargsrepr": "", "declare": []}


def send(messages: Iterable[ExecuteMessage]) -> None:
    by_parent: dict[ResumeMessage, list[Signature[Any]]] = defaultdict(list)
    for message in messages:
        task = signature(EXECUTE, args=tuple(message), immutable=True, **_OPTIONS)
        by_parent[ResumeMessage(message.namespace, message.parent_id)].append(task)
    for parent, tasks in by_parent.items():
        if not parent.run_id:
            for root in tasks:
                root.apply_async()
        elif len(tasks) == 1:
            tasks[0].apply_async(chain=[resume(parent)])
        else:
            chord(tasks, resume(parent)).apply_async()


def resume(message: ResumeMessage) -> "Signature[Any]":
    return signature(RESUME, args=tuple(message), immutable=True, **_OPTIONS)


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
