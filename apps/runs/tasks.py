"""The two Celery tasks. Their messages carry ids only, and delivering one twice is harmless."""

from typing import Any
from uuid import UUID

from celery import Task, shared_task

from apps.runs.queue import canvas
from apps.runs.queue.tickets import Ticket


@shared_task(name=canvas.EXECUTE, bind=True)
def execute(task: "Task[..., Any]", *fields: str) -> None:
    ticket, request = Ticket(*fields), task.request
    callback = UUID(ticket.parent_id) if request.chain or request.chord else None
    if not task.app.conf.station.execute(ticket, callback):
        request.chain = None  # the parent has moved on already, or has nothing to move on with


@shared_task(name=canvas.RESUME, bind=True)
def resume(task: "Task[..., Any]", run_id: str) -> None:
    task.app.conf.station.resume(UUID(run_id))
