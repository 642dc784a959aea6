"""The one thread of a process that tells Redis what has been committed.

No request or step waits for Redis, and what piles up meanwhile goes in one batch. Mail may be lost: the sweeper and
the watchers' polling find in PostgreSQL whatever it would have said.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID

from apps.core import connections, redis
from apps.runs import notices
from apps.runs.queue import admission, canvas
from apps.runs.queue.shares import Usage
from apps.runs.queue.tickets import Ticket

logger = logging.getLogger(__name__)

GATHERING_SECONDS = 0.02
"""How long mail that only reports progress may wait for more."""


@dataclass
class Mail:
    tickets: list[Ticket] = field(default_factory=list)
    resumes: list[UUID] = field(default_factory=list)
    taken: list[Ticket] = field(default_factory=list)
    backlogged: set[str] = field(default_factory=set)
    """Namespaces that have due runs with no message."""
    usage: dict[UUID, Callable[[], Usage]] = field(default_factory=dict)
    """Workers whose slots have changed. Each is read when the mail is delivered."""
    streams: set[UUID] = field(default_factory=set)
    resting: list[UUID] = field(default_factory=list)
    aborts: list[UUID] = field(default_factory=list)
    urgent: bool = False
    """Someone waits for this report: a client for its root, or the backlog for a slot."""

    def post(self) -> None:
        if any(vars(self).values()):
            _start()
            _outbox.put(self)
            if self.urgent or self.tickets or self.resumes or self.aborts or self.backlogged:
                _urgent.set()


_outbox: queue.Queue[Mail] = queue.Queue()
_urgent = threading.Event()
_failing = threading.Event()
_started = threading.Lock()


def wait_until_delivered() -> None:
    _outbox.join()


def is_failing() -> bool:
    """Whether the last delivery failed."""
    return _failing.is_set()


def _start() -> None:
    if _started.acquire(blocking=False):
        threading.Thread(target=_deliver_forever, name="courier", daemon=True).start()


def _deliver_forever() -> None:
    while True:
        batch = [_outbox.get()]
        _urgent.wait(GATHERING_SECONDS)
        _urgent.clear()
        batch += [_outbox.get() for _ in range(_outbox.qsize())]
        try:
            with connections.borrowed():
                _deliver(batch)
            _failing.clear()
        except Exception as error:
            if not is_failing():
                logger.warning("Cannot send to the broker; runs will start when it is back: %r", error)
            _failing.set()
            time.sleep(0.1)
        for _ in batch:
            _outbox.task_done()


def _deliver(batch: list[Mail]) -> None:
    tickets = [ticket for mail in batch for ticket in mail.tickets]
    backlogged = {namespace for mail in batch for namespace in mail.backlogged}
    usage = {worker_id: read for mail in batch for worker_id, read in mail.usage.items()}
    with redis.client().pipeline(transaction=False) as pipe:
        notices.announce(
            pipe,
            streams={stream for mail in batch for stream in mail.streams},
            resting=[run_id for mail in batch for run_id in mail.resting],
            aborts=[run_id for mail in batch for run_id in mail.aborts],
        )
        admission.forget(pipe, [ticket for mail in batch for ticket in mail.taken])
        for worker_id, read in usage.items():
            admission.report(pipe, worker_id, read())
        if tickets or backlogged or usage:
            admission.admit(pipe, tickets, backlogged)
        pipe.execute()
    for mail in batch:
        for run_id in mail.resumes:
            canvas.send_resume(run_id)
