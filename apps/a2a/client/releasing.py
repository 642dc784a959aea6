"""This module cancels the remote tasks of runs that have ended, whichever process ended them and however long ago."""

import logging
from importlib import import_module

from apps.a2a.models import RemoteTask
from apps.core.prepared import execute
from ctxmesh import outages

logger = logging.getLogger(__name__)

MAX_TRIES = 10
TRY_SECONDS = 5
_PAUSES = [outages.backoff(tries, TRY_SECONDS + 1, 3600, jitter=0) for tries in range(1, MAX_TRIES + 1)]

# Moving `release_at` on is both the claim and the back-off.
_CLAIM = """
    UPDATE runs_remotetask SET tries = tries + 1,
        release_at = now() + make_interval(secs => (%s::float8[])[least(tries + 1, %s)])
    WHERE call_key = ANY(ARRAY(
        SELECT call_key FROM runs_remotetask WHERE release_at <= now()
        AND (SELECT finished_at IS NULL FROM runs_run WHERE id = run_id) IS NOT TRUE
        ORDER BY release_at LIMIT 500 FOR UPDATE SKIP LOCKED
    ))
    RETURNING call_key
"""


def release_remote_tasks() -> None:
    """Claim the remote tasks that are due, cancel them, and forget all but those that are worth another try."""
    if not (keys := [key for (key,) in execute(_CLAIM, [_PAUSES, len(_PAUSES)])]):
        return
    claimed = RemoteTask.objects.filter(call_key__in=keys)
    claimed.filter(state=RemoteTask.State.ENDED).delete()
    if tasks := list(claimed):
        errors = import_module("apps.a2a.client.cancelling").cancel(tasks, TRY_SECONDS)
        for task in tasks:
            if task.pk in errors and task.tries >= MAX_TRIES:
                logger.warning("Gave up cancelling the A2A task of run %s: %s", task.run_id, errors.pop(task.pk))
        claimed.exclude(call_key__in=errors).delete()
