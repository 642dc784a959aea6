"""The two Celery tasks. Their messages carry only ids, and delivering one twice is harmless."""

from typing import Any

from celery import shared_task, signals

from apps.runs.dispatch import canvas
from apps.runs.worker import process
from apps.runs.worker.pool import CoroutineTask
from ctxmesh.engine.effects import ExecuteMessage, ResumeMessage

signals.worker_init.connect(process.attach)


class StepTask(CoroutineTask):
    """A task that returns the `resume` that is to follow it. It may have moved past the run that it was sent for."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        """A chord's own callback comes once all its members have returned. Any other is the next link of the chain."""
        request: Any = self.request
        callback = super().__call__()
        comes_by_chord = request.chord and tuple(request.chord["args"]) == callback
        request.chain = [canvas.resume(callback)] if callback and not comes_by_chord else None


@shared_task(name=canvas.EXECUTE, base=StepTask)
async def execute(*fields: str) -> ResumeMessage | None:
    return await process.worker.execute(ExecuteMessage(*fields))


@shared_task(name=canvas.RESUME, base=StepTask)
async def resume(*fields: str) -> ResumeMessage | None:
    return await process.worker.resume(ResumeMessage(*fields))
