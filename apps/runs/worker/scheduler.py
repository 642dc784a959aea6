"""Waking runs when their timers fire: one that is due gets its message, and one past its deadline expires."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from django.db import InterfaceError, OperationalError
from django.utils import timezone

from apps.core import connections
from apps.core.prepared import execute
from apps.runs import queries
from apps.runs.dispatch import publisher, timers
from apps.runs.runtime import engine
from ctxmesh.engine import transitions
from ctxmesh.engine.core import Job, Unshared
from ctxmesh.engine.effects import Effects, ExecuteMessage, Timer
from ctxmesh.engine.store import Gone
from ctxmesh.engine.transaction import NewerVersion

logger = logging.getLogger(__name__)

JOBS_AT_ONCE = 100
RETRY_LOCKED = timedelta(milliseconds=20)
POSTPONEMENT = timedelta(seconds=2)

_alone = ThreadPoolExecutor(2, thread_name_prefix="unshared")


class Scheduler:
    def __init__(self) -> None:
        self._sooner = threading.Event()

    def look_now(self, _notice: object = None) -> None:
        """Cut the wait short, because a timer has been set that may be the next."""
        self._sooner.set()

    def fire_timers(self) -> None:
        """Fire the timers that are due, and wait for the next one."""
        self._sooner.clear()
        popped = timers.pop_due()
        with connections.borrowed():
            if popped.run_ids:
                _wake(popped.run_ids)
            if not popped.is_complete:
                timers.rebuild()
        self._sooner.wait(min(popped.next_at - time.time(), timers.POLL_SECONDS))


def postpone(run_id: UUID) -> None:
    """Put off a due run that this worker cannot advance, so that it does not stand in front of the others."""
    now = timezone.now()
    with connections.borrowed():
        if execute(queries.POSTPONE, {"id": run_id, "now": now, "until": now + POSTPONEMENT}).rowcount:
            publisher.publish(Effects(timers_set=[Timer(now + POSTPONEMENT, run_id)]))


def commit_in_passing(jobs: Sequence[Job]) -> list[Job]:
    """Commit jobs without waiting for any lock or costly step, and return those whose streams were locked."""
    locked = []
    for start in range(0, len(jobs), JOBS_AT_ONCE):
        batch = jobs[start : start + JOBS_AT_ONCE]
        try:
            results = engine.commit_shared(batch)
        except (OperationalError, InterfaceError):
            raise
        except Exception:  # one run that cannot be saved must not stop the others
            results = [Unshared.ALONE] * len(batch)
        for job, result in zip(batch, results, strict=True):
            if result is Unshared.LOCKED:
                locked.append(job)
            elif result is Unshared.ALONE:
                _alone.submit(_commit_alone, job)
    return locked


def _commit_alone(job: Job) -> None:
    try:
        with suppress(Gone, NewerVersion):
            engine.commit(job)
    except Exception:
        logger.exception("Run %s could not be moved on; the sweeper will try again", job.run_id)


def _wake(run_ids: list[UUID]) -> None:
    now, effects, overdue = timezone.now(), Effects(), []
    for run_id, namespace, parent_id, due_at, deadline in execute(queries.WAITS_OF_RUNS, [queries.uuid_array(run_ids)]):
        if deadline and deadline <= now:
            overdue.append(Job(run_id, transitions.expire))
        elif due_at and due_at <= now:
            effects.executes.append(ExecuteMessage.from_row(namespace, run_id, parent_id, due_at))
    publisher.publish(effects)
    if locked := commit_in_passing(overdue):
        retry_at = timezone.now() + RETRY_LOCKED
        publisher.publish(Effects(timers_set=[Timer(retry_at, job.run_id) for job in locked]))
