"""Finding in PostgreSQL what no message will report. Every worker sweeps, and skips what another has locked."""

import logging
from contextlib import suppress
from uuid import UUID

from django.db import InterfaceError, OperationalError

from apps.registry import catalogs
from apps.runs.engine import concurrency, locking, store, transitions
from apps.runs.queue import admission
from apps.runs.queue.courier import Mail
from apps.runs.worker import leases

logger = logging.getLogger(__name__)

BATCH = 1000


def requeue_lost_runs() -> None:
    lost = store.execute(
        """
        SELECT id, attempt FROM runs_run WHERE worker_id IS NOT NULL
        AND worker_id <> ALL(ARRAY(SELECT id FROM runs_worker WHERE lease_ends_at > now())) LIMIT %s
        """,
        [BATCH],
    )
    while some := lost.fetchmany(100):
        leases.give_up(some)
    if gone := store.execute("DELETE FROM runs_worker WHERE lease_ends_at < now() RETURNING id").fetchall():
        admission.forget_workers([worker_id for (worker_id,) in gone])


def expire_overdue_runs() -> None:
    overdue = store.execute("SELECT id FROM runs_run WHERE deadline <= now() ORDER BY deadline LIMIT %s", [BATCH])
    for (run_id,) in overdue.fetchall():
        _expire(run_id)


def unpark_runs() -> None:
    for namespace, agent in concurrency.agents_with_parked_runs():
        concurrency.unpark(catalogs.current(namespace), agent)


def send_due_runs() -> None:
    """Timers, lost messages and lost callbacks are all the same thing: a run that is due and has no ticket."""
    due = store.execute(
        """
        SELECT name FROM registry_namespace, LATERAL (
            SELECT FROM runs_run WHERE namespace = name AND due_at <= now() ORDER BY due_at LIMIT 1
        ) due
        """
    )
    if namespaces := {name for (name,) in due}:
        admission.forget_lost(namespaces)
        Mail(backlogged=namespaces).post()


def _expire(run_id: UUID) -> None:
    try:
        with suppress(locking.Unavailable), locking.tree_of(run_id, skip_locked=True) as tree:
            transitions.expire_overdue(tree, tree.get(run_id))
    except (OperationalError, InterfaceError):
        raise
    except Exception:  # it is the oldest, so it would stand before every other timeout for ever
        logger.exception("Run %s could not be expired", run_id)
