"""Cancelling the remote tasks of runs that have ended, whichever process ended them and however long ago."""

import logging
from importlib import import_module

from apps.a2a.models import RemoteTask
from apps.core.prepared import execute

logger = logging.getLogger(__name__)

MAX_TRIES = 10
TRY_SECONDS = 5

# Moving `release_at` on is both the claim and the back-off.
_CLAIM = """
    UPDATE runs_remotetask SET tries = tries + 1, release_at = now() + make_interval(secs => %s * 2 ^ tries)
    WHERE call_key = ANY(ARRAY(
        SELECT call_key FROM runs_remotetask WHERE release_at <= now()
        AND (SELECT finished_at IS NULL FROM runs_run WHERE id = run_id) IS NOT TRUE
        ORDER BY release_at LIMIT 500 FOR UPDATE SKIP LOCKED
    ))
    RETURNING call_key
"""


def release_remote_tasks() -> None:
    if not (keys := [key for (key,) in execute(_CLAIM, [TRY_SECONDS + 1])]):
        return
    claimed = RemoteTask.objects.filter(call_key__in=keys)
    claimed.filter(state=RemoteTask.State.ENDED).delete()
    if tasks := list(claimed):
        troubles = import_module("apps.a2a.client.cancelling").cancel(tasks, TRY_SECONDS)
        for task in tasks:
            if task.pk in troubles and task.tries >= MAX_TRIES:
                logger.warning("Gave up cancelling the A2A task of run %s: %s", task.run_id, troubles.pop(task.pk))
        claimed.exclude(call_key__in=troubles).delete()
