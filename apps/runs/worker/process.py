"""Running a `Worker` inside Celery's own worker, whether `ctxmesh worker` or `celery worker` started that."""

import logging
from contextlib import ExitStack
from typing import Any

from aiohttp import web
from celery import signals
from celery.concurrency import get_implementation
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError

from apps.runs.dispatch import fairness
from apps.runs.runtime import hooks
from apps.runs.worker import calls
from apps.runs.worker.core import Worker

logger = logging.getLogger("ctxmesh.ready")


def attach(sender: Any, **_: Any) -> None:
    """Receive Celery's `worker_init` signal, and start a `Worker` with as many slots as Celery's concurrency.

    Celery logs a receiver's exception and goes on, so what must stop the process is raised as `SystemExit`.
    """
    if get_implementation(sender.pool_cls) is not get_implementation("threads"):
        raise SystemExit("A ctxmesh worker needs Celery's threads pool, which is its default. Leave --pool out.")
    worker = sender.app.conf.ctxmesh_worker = Worker(sender.concurrency)
    sender.concurrency += fairness.reserve(worker.slots.size)
    sender.options.update(without_gossip=True, without_heartbeat=True, without_mingle=True)
    stack = ExitStack()
    try:
        _start(worker, stack, sender.options.get("health_port"))
    except (ImproperlyConfigured, OperationalError, OSError) as error:
        raise SystemExit(f"The worker cannot start: {error}") from None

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
    assert settings.SECRET_KEY  # Django raises if it is empty, which is better here than at the first call
    for context in hooks.worker_contexts:
        stack.enter_context(context())
    worker.start()
    stack.callback(worker.stop)
    if health_port:
        calls.submit(_serve_health(worker, health_port)).result()


async def _serve_health(worker: Worker, port: int) -> None:
    async def health(request: web.BaseRequest) -> web.Response:
        return web.json_response({"healthy": worker.is_healthy}, status=200 if worker.is_healthy else 503)

    runner = web.ServerRunner(web.Server(health, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
