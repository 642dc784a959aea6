"""This module finds rows by an id as pages print it: whole, shortened, or after its kind, as in `Run/…`."""

import re
from uuid import UUID

from django.db.models import Q, QuerySet

from apps.runs.models import Run

MAX_SCANNED_RUNS = 1_000_000
"""Only a run's whole id has an index. One for the others would be written again at every step of every run."""
MAX_FOUND_RUNS = 1000

_ID = re.compile(r"(?:\w+/|spec )?(?:00-(?P<trace>[0-9a-f]{32})-[-0-9a-f]{19}|(?P<id>[-0-9a-f]{8,64}))")


def read(text: str) -> str | None:
    """Return the id or the part of one that the text holds. Of a `traceparent`, that is its trace id."""
    found = _ID.fullmatch(text.lower())
    return found and (found["trace"] or found["id"])


def matching(text: str) -> Q:
    """Return a filter for any model whose key is a UUID."""
    if (id := read(text)) is None:
        return Q(pk__in=[])
    return Q(pk=whole) if (whole := _as_uuid(id)) else Q(pk__contains=id)


def of_runs(runs: QuerySet[Run], text: str) -> list[UUID]:
    """Return the ids of the runs that the text is the id of, or else of the roots that have it as a trace or a spec."""
    if (id := read(text)) is None:
        return []
    oldest = Run.objects.order_by("-created_at").values_list("created_at", flat=True)[MAX_SCANNED_RUNS:].first()
    recent = runs.filter(created_at__gte=oldest) if oldest else runs
    roots = recent.filter(parent_id=None).order_by("-created_at")
    if _as_uuid(id):
        candidates = [runs.filter(matching(id)), roots.filter(trace_id=id)] if len(id) == 32 else [runs.filter(pk=id)]
    else:
        candidates = [recent.filter(matching(id)), roots.filter(spec_hash__startswith=id)]
    return next(filter(None, (list(each.values_list("id", flat=True)[:MAX_FOUND_RUNS]) for each in candidates)), [])


def _as_uuid(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
