"""The one thread of a process that sends its messages, and tells Redis what has been committed.

No request or step waits for Redis, and what piles up meanwhile goes in one batch. A batch may be lost: the timers are
then rebuilt, and the sweeper and the watchers' polling find in PostgreSQL whatever else it would have said.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple
from uuid import UUID

from celery import signature

from apps.core import connections, redis
from apps.runs import pubsub
from apps.runs.dispatch import admission, canvas, timers
from apps.runs.dispatch.fairness import SlotUsage
from ctxmesh.engine.effects import Effects, ExecuteMessage
from ctxmesh.engine.runs import Run

logger = logging.getLogger(__name__)

GATHERING_SECONDS = 0.02
"""How long what only reports progress may wait for more."""
BUSY_BATCH_SIZE, BUSY_PAUSE_SECONDS = 6, 0.01
"""After a batch of this size even what is urgent waits for more, since each batch takes several round trips."""


class SlotReport(NamedTuple):
    """A worker's slots have changed, so more of the backlog may fit."""

    worker_id: UUID
    usage: Callable[[], SlotUsage]
    """It is read when the report is sent."""
    taken: ExecuteMessage | None = None
    """A message that has left the broker."""


class BrokerMessage(NamedTuple):
    """A message as Celery has encoded it."""

    queue: str
    text: str


class Notice(NamedTuple):
    """Something for those who watch a stream, such as live text."""

    text: bytes


class TaskCall(NamedTuple):
    """A Celery task to send, with its arguments."""

    name: str
    args: tuple[str, ...]


Item = Effects | SlotReport | BrokerMessage | Notice | TaskCall

_outbox: queue.Queue[Item] = queue.Queue()
_urgent = threading.Event()
_failing = threading.Event()
_backlog = threading.Event()
_started = threading.Lock()


def publish(effects: Effects) -> None:
    a_client_waits = any(run.parent_id is None for run in effects.resting)
    urgent = effects.executes or effects.resumes or effects.aborts or effects.backlogged or effects.timers_set
    if urgent or effects.streams or effects.timers_cleared:
        _put(effects, bool(urgent) or a_client_waits)


def report(slots: SlotReport, urgent: bool = False) -> None:
    _put(slots, urgent)


def push(item: BrokerMessage | Notice | TaskCall) -> None:
    _put(item, urgent=True)


def flush() -> None:
    """Wait until all that has been published so far has been sent, or lost."""
    _outbox.join()


def is_failing() -> bool:
    """Tell whether the last batch was lost."""
    return _failing.is_set()


def has_backlog() -> bool:
    """Tell whether, when this process last looked, some due run had to wait for room in the fleet."""
    return _backlog.is_set()


def _put(item: Item, urgent: bool) -> None:
    if _started.acquire(blocking=False):
        threading.Thread(target=_send_forever, name="publisher", daemon=True).start()
    _outbox.put(item)
    if urgent:
        _urgent.set()


def _to_wake(run: Run) -> set[UUID]:
    """Return whose waiters are to hear that the run is at rest. A question at any depth concerns the root's too."""
    return {run.id, run.root_id} if run.action else {run.id}


def _send_forever() -> None:
    while True:
        batch = [_outbox.get()]
        _urgent.wait(GATHERING_SECONDS)
        _urgent.clear()
        batch += [_outbox.get() for _ in range(_outbox.qsize())]
        try:
            with connections.borrowed():
                _send(batch)
            _failing.clear()
        except Exception as error:
            if not is_failing():
                logger.warning("Cannot send to the broker; runs will start when it is back: %r", error)
            _failing.set()
            time.sleep(0.1)
        for _ in batch:
            _outbox.task_done()
        if len(batch) >= BUSY_BATCH_SIZE:
            time.sleep(BUSY_PAUSE_SECONDS)


def _send(batch: list[Item]) -> None:
    effects = [each for each in batch if isinstance(each, Effects)]
    reports = [each for each in batch if isinstance(each, SlotReport)]
    executes = [message for each in effects for message in each.executes]
    backlogged = {namespace for each in effects for namespace in each.backlogged}
    with redis.client().pipeline(transaction=False) as pipe:
        if is_failing():
            pipe.delete(timers.COMPLETE)
        for each in batch:
            if isinstance(each, BrokerMessage):
                pipe.lpush(*each)
            elif isinstance(each, Notice):
                pipe.publish(pubsub.CHANGES, each.text)
        pubsub.announce(
            pipe,
            streams={stream for each in effects for stream in each.streams},
            resting=[run_id for each in effects for run in each.resting for run_id in _to_wake(run)],
            aborts=[run_id for each in effects for run_id in each.aborts],
        )
        timers.update(
            pipe,
            added=[timer for each in effects for timer in each.timers_set],
            removed=[timer for each in effects for timer in each.timers_cleared],
        )
        admission.forget(pipe, [each.taken for each in reports if each.taken])
        for worker_id, usage in {each.worker_id: each.usage for each in reports}.items():
            admission.report(pipe, worker_id, usage())
        if executes or backlogged or reports:
            (_backlog.set if admission.admit(pipe, executes, backlogged) else _backlog.clear)()
        pipe.execute()
    for message in (message for each in effects for message in each.resumes):
        canvas.resume(message).apply_async()
    for task in (each for each in batch if isinstance(each, TaskCall)):
        signature(task.name, args=task.args).apply_async()
