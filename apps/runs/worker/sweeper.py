"""Finding in PostgreSQL what no message or timer will report. Every worker sweeps, and skips what is locked."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from django.utils import timezone
from redis import RedisError

from apps.core.prepared import execute
from apps.registry import catalogs
from apps.runs import queries
from apps.runs.dispatch import admission, publisher
from apps.runs.runtime import engine
from apps.runs.worker.calls import Lease
from apps.runs.worker.scheduler import commit_in_passing
from ctxmesh.engine import budgets, transitions
from ctxmesh.engine.core import Job
from ctxmesh.engine.effects import Effects

BATCH = 1000
MAX_LOST_AT_ONCE = 10_000


def sweep() -> None:
    """Make up for lost messages, callbacks and timers. Each leaves a run that is due, or past its deadline."""
    commit_in_passing([Job(run_id, transitions.expire) for (run_id,) in execute(queries.OVERDUE_RUNS, [BATCH])])
    if namespaces := {name for (name,) in execute(queries.NAMESPACES_WITH_DUE_RUNS)}:
        admission.forget_lost(namespaces)
        publisher.publish(Effects(backlogged=namespaces))


def shorten_leases_of_disconnected(seconds: float) -> None:
    """Give workers whose heartbeat's connection has closed, as a killed one's does, only so long to make another."""
    execute(queries.SHORTEN_LEASES_OF_DISCONNECTED, [seconds])


def calls_of_lost_workers(is_steady: Callable[[], bool]) -> dict[Lease, str]:
    """Return each lapsed lease with its namespace, unless an outage of the database may be the cause."""
    rows = execute(queries.LOST_LEASES, [MAX_LOST_AT_ONCE]).fetchall()
    if not is_steady():  # asked again, because the query may have waited for a connection through an outage
        return {}
    if gone := [worker_id for (worker_id,) in execute(queries.RETIRE_LOST_WORKERS)]:
        with suppress(RedisError):  # their reports there lapse by themselves
            admission.forget_workers(gone)
    return {Lease(run_id, attempt): namespace for run_id, attempt, namespace in rows}


def requeue(dropped: Iterable[Lease]) -> None:
    """Take back calls that no task is making. One whose stream is locked is left for the next time."""
    requeue_lost = partial(transitions.requeue, worker_lost=True)
    commit_in_passing([Job(lease.run_id, partial(requeue_lost, attempt=lease.attempt)) for lease in dropped])


def unpark_runs() -> None:
    """Wake runs that were parked just as a call ended, or whose agent's `maxConcurrency` has been raised or removed."""
    for namespace, agent in execute(queries.AGENTS_WITH_PARKED_RUNS).fetchall():
        cap = budgets.max_concurrency(catalogs.current(namespace), agent) or BATCH
        if engine.env.store.unpark(namespace, agent, cap, timezone.now()):
            publisher.publish(Effects(backlogged={namespace}))
