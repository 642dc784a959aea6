"""Making a request that starts a run, or changes one, safe to repeat."""

import hashlib
import json
from collections.abc import Callable
from functools import partial

from django.db import transaction

from apps.runs.models import IdempotencyKey, Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json


def once(owner: Json, key: str | None, request: Json, start: Callable[[], Run]) -> Run:
    """Return the run that `owner`'s first request with this key started. A racing repeat waits for its commit."""
    if not key:
        return start()
    digest = _digest(request)
    with transaction.atomic():
        row, is_new = IdempotencyKey.objects.get_or_create(
            id=_digest([owner, key]), defaults={"request_digest": digest}
        )
        _require_same(row, digest)
        if not is_new:
            return Run.objects.get(id=row.run_id)  # type: ignore[misc]
        run = start()
        IdempotencyKey.objects.filter(id=row.id).update(run_id=run.id)
        return run


class KeyOnRun:
    """A key that is good for one change to one run. The run's lock orders its repeats, so it needs none of its own."""

    def __init__(self, owner: Json, key: str, run: Run, request: Json) -> None:
        # It names the root, since keys are pruned by their roots.
        self._row = IdempotencyKey(_digest([owner, key, str(run.id)]), _digest(request), run.root_id)

    def claim(self, uow: UnitOfWork) -> bool:
        """Return False for a repeat. Otherwise the key is saved with the transaction."""
        if earlier := IdempotencyKey.objects.filter(id=self._row.id).first():
            _require_same(earlier, self._row.request_digest)
            return False
        uow.writes.append(partial(self._row.save, force_insert=True))
        return True


def _require_same(row: IdempotencyKey, digest: str) -> None:
    if row.request_digest != digest:
        raise Refusal(409, "idempotency_conflict", "This Idempotency-Key was used for a different request.")


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
