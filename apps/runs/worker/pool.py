"""Celery's execution pool. A task is a coroutine on the worker's event loop, so a call in flight holds no thread."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Condition
from typing import Any

from celery import Task
from celery.concurrency.base import BasePool, apply_target
from kombu import serialization

from apps.runs.worker import calls


class CoroutineTask(Task):  # type: ignore[type-arg]
    """A task that is defined with `async def`.

    Celery's tracer cannot wait, so the pool awaits the task first. The tracer then takes the result from here, and
    does the rest as for any task: signals, the next link of the chain, the chord's counter, the acknowledgement.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        request: Any = self.request
        return request.awaited.result()


class TaskPool(BasePool):
    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._tracer = ThreadPoolExecutor(1, thread_name_prefix="tracer")
        self._plain_tasks = ThreadPoolExecutor(self.limit, thread_name_prefix="task")
        self._awaited: set[asyncio.Task[Any]] = set()
        self._untraced = 0
        self._all_traced = Condition()

    def on_apply(
        self,
        target: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        callback: Callable[..., Any],
        accept_callback: Callable[..., Any],
        **_: Any,
    ) -> None:
        name, _id, request, body, content_type, encoding = args
        task, trace = self.app.tasks[name], partial(apply_target, target, args, kwargs, callback)
        accept_callback(os.getpid(), time.monotonic())
        if not isinstance(task, CoroutineTask):
            self._plain_tasks.submit(trace)
            return
        request["began_ns"] = time.time_ns()
        with self._all_traced:
            self._untraced += 1
        arguments = serialization.loads(body, content_type, encoding)[0]
        calls.loop().call_soon_threadsafe(self._await, task, arguments, request, trace)

    def on_stop(self) -> None:
        with self._all_traced:
            self._all_traced.wait_for(lambda: not self._untraced)
        self._tracer.shutdown()
        self._plain_tasks.shutdown(cancel_futures=True)

    def _await(self, task: CoroutineTask, arguments: list[Any], request: dict[str, Any], trace: Any) -> None:
        def hand_to_tracer(awaited: asyncio.Task[Any]) -> None:
            self._awaited.remove(awaited)
            request["awaited"] = awaited
            self._tracer.submit(trace)
            with self._all_traced:
                self._untraced -= 1
                self._all_traced.notify()

        self._awaited.add(awaited := asyncio.create_task(task.run(*arguments)))
        awaited.add_done_callback(hand_to_tracer)
