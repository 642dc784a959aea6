"""Making a request that starts a run safe to repeat."""

import hashlib
import json
from collections.abc import Callable

from django.db import transaction

from apps.runs.models import IdempotencyKey, Run
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json


def once(owner: Json, key: str | None, request: Json, start: Callable[[], Run]) -> Run:
    """The run that `owner`'s first request with this key started. A repeat that races it waits for its commit."""
    if not key:
        return start()
    digest = _digest(request)
    with transaction.atomic():
        row, is_new = IdempotencyKey.objects.get_or_create(
            id=_digest([owner, key]), defaults={"request_digest": digest}
        )
        if row.request_digest != digest:
            raise Refusal(409, "idempotency_conflict", "This Idempotency-Key was used for a different request.")
        if not is_new:
            return Run.objects.get(id=row.run_id)  # type: ignore[misc]
        run = start()
        IdempotencyKey.objects.filter(id=row.id).update(run_id=run.id)
        return run


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
