"""This module runs a `Worker` inside Celery's own worker, whether `ctxmesh worker` or `celery worker` started that."""

import asyncio
import logging
import resource
from concurrent import futures
from contextlib import ExitStack
from typing import Any

from celery import signals
from celery.concurrency import get_implementation

from apps.core import probes
from apps.core.management.base import exiting_on_error, require_secret_key
from apps.runs.dispatch import fairness
from apps.runs.runtime import hooks
from apps.runs.worker import calls
from apps.runs.worker.core import Worker
from apps.runs.worker.pool import TaskPool

logger = logging.getLogger("ctxmesh.ready")

worker: Worker
"""This process's worker, once Celery's has started."""


def attach(sender: Any, **_: Any) -> None:
    """Receive Celery's `worker_init` signal, and start a `Worker` with as many slots as Celery's concurrency.

    Celery logs a receiver's exception and goes on, so what must stop the process is raised as `SystemExit`.
    """
    global worker
    if get_implementation(sender.pool_cls) is not TaskPool:
        raise SystemExit("A ctxmesh worker has a pool of its own, which is its default. Leave --pool out.")
    worker = Worker(sender.concurrency)
    sender.concurrency += fairness.reserve(worker.slots.size)
    sender.options.update(without_gossip=True, without_heartbeat=True, without_mingle=True)
    sender.app.backend  # noqa: B018  It is slow to load, and the first chord would wait for it.
    stack = ExitStack()
    with exiting_on_error():
        _start(worker, stack, sender.options.get("health_port"))

    def ready(sender: Any, **_: Any) -> None:
        worker.slots.note_consuming()
        sender.controller.timer.call_repeatedly(1, worker.slots.note_consuming)
        worker.slots.report()
        logger.info("Worker ready: %d slots.", worker.slots.size)

    def shut_down(**_: Any) -> None:
        stack.close()
        if not worker.slots.draining:
            sender.exitcode = 1  # nobody asked it to stop, so whatever supervises it should start it again

    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: worker.drain(), weak=False)
    signals.worker_shutdown.connect(shut_down, weak=False)


def _start(worker: Worker, stack: ExitStack, health_port: int | None) -> None:
    require_secret_key()
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= files < (needed := 2 * worker.slots.size + 1024):  # each call holds a socket, and the usual limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed if most < 0 else min(needed, most), most))
    stack.enter_context(probes.serving(health_port, lambda: worker.is_healthy and _event_loop_answers()))
    for context in hooks.worker_contexts:
        stack.enter_context(context())
    worker.start()
    stack.callback(worker.stop)


def _event_loop_answers() -> bool:
    return bool(futures.wait([calls.submit(asyncio.sleep(0))], timeout=2).done)
