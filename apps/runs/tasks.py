"""The two Celery tasks. Their messages carry only ids, and delivering one twice is harmless."""

from typing import Any

from celery import Task, shared_task, signals

from apps.runs.dispatch import canvas
from apps.runs.worker import process
from ctxmesh.engine.effects import ExecuteMessage, ResumeMessage

signals.worker_init.connect(process.attach)


@shared_task(name=canvas.EXECUTE, bind=True)
def execute(task: "Task[..., Any]", *fields: str) -> None:
    _follow_with(task, task.app.conf.ctxmesh_worker.execute(ExecuteMessage(*fields)))


@shared_task(name=canvas.RESUME, bind=True)
def resume(task: "Task[..., Any]", *fields: str) -> None:
    _follow_with(task, task.app.conf.ctxmesh_worker.resume(ResumeMessage(*fields)))


def _follow_with(task: "Task[..., Any]", callback: ResumeMessage | None) -> None:
    """Settle what comes after this task. Within its time slice it may have moved past the run that it was sent for.

    A chord's own callback comes once all its members have returned. Any other is the next link of this task's chain.
    """
    request: Any = task.request
    comes_by_chord = request.chord and tuple(request.chord["args"]) == callback
    request.chain = [canvas.resume(callback)] if callback and not comes_by_chord else None
