"""Running a `Station` inside a Celery worker."""

from collections.abc import Callable
from typing import Any

from aiohttp import web
from celery import Celery, signals

from apps.runs import tasks  # noqa: F401
from apps.runs.queue import shares
from apps.runs.queue.courier import Mail
from apps.runs.worker.station import Station


def work(app: Celery, slots: int, health_port: int | None, on_ready: Callable[[], None]) -> bool:
    """Consume until SIGTERM or SIGINT, then let the calls in flight finish. False if anything else ended it."""
    station = app.conf.station = Station(slots)
    station.start()
    if health_port:
        station.calls.submit(_serve_health(station, health_port)).result()

    def ready(sender: Any, **_: Any) -> None:
        station.slots.note_consuming()
        sender.controller.timer.call_repeatedly(1, station.slots.note_consuming)
        station.slots.report(Mail())
        on_ready()

    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: station.drain(), weak=False)
    worker = app.Worker(
        hostname=f"{station.id}@%h",
        pool="threads",
        concurrency=slots + shares.reserve(slots),
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    try:
        worker.start()
    finally:
        station.stop()
    return station.slots.draining


async def _serve_health(station: Station, port: int) -> None:
    async def health(request: web.BaseRequest) -> web.Response:
        return web.json_response({"healthy": station.is_healthy}, status=200 if station.is_healthy else 503)

    runner = web.ServerRunner(web.Server(health, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
