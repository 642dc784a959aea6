"""Pruning old runs. A stream goes as a whole: a tree with its messages, or a conversation with all its turns."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apps.core.prepared import execute
from apps.registry import revisions
from apps.runs import queries
from apps.runs.models import Event, IdempotencyKey, PayloadPart, Pin, Run, RunTerm, Stream, TurnEntry
from apps.runs.runtime import hooks
from ctxmesh.engine import ids

STREAMS_AT_ONCE = 200
ROWS_AT_ONCE = 5000
PIN_GRACE = timedelta(days=1)
"""How long a pin outlasts its last use. A process that saved it within the hour does not save it again."""


def prune() -> None:
    execute(queries.MERGE_UNFINISHED_COUNTS)
    if settings.RETENTION_DAYS:
        _prune_old_runs()
        _prune_unused_pins()
        revisions.forget_deleted(timezone.now() - timedelta(days=settings.RETENTION_DAYS))


def _prune_old_runs() -> None:
    cutoff, after = timezone.now() - timedelta(days=settings.RETENTION_DAYS), UUID(int=0)
    while streams := list(_idle_since(cutoff).filter(id__gt=after).order_by("id")[:STREAMS_AT_ONCE]):
        _prune(streams, cutoff)
        after = streams[-1]


def _prune_unused_pins() -> None:
    # The age is tested by the DELETE itself, so that it spares a pin which a new run takes up meanwhile.
    old = Pin.objects.filter(used_at__lt=timezone.now() - PIN_GRACE)
    unused = old.filter(~Exists(Run.objects.filter(pin_id=OuterRef("id"))))
    while old.filter(id__in=unused.values("id")[:ROWS_AT_ONCE]).delete()[0]:
        pass


def _idle_since(cutoff: datetime) -> QuerySet[Stream, UUID]:
    recent = Run.objects.filter(stream_id=OuterRef("id"), parent_id=None).exclude(finished_at__lt=cutoff)
    kept = [~Exists(rows.filter(stream_id=OuterRef("id"))) for rows in hooks.keep_stream]
    return Stream.objects.filter(~Exists(recent), *kept, id__lt=ids.first_at(cutoff)).values_list("id", flat=True)


def _prune(streams: list[UUID], cutoff: datetime) -> None:
    """Delete the bulk first, in short transactions. The roots go last, so that a pass cut short can be finished."""
    roots = Run.objects.filter(stream_id__in=streams, parent_id=None, finished_at__lt=cutoff)
    trees = Run.objects.filter(root_id__in=roots.values("id"))
    delete_in_batches(TurnEntry.objects.filter(run_id__in=trees.values("id")))
    delete_in_batches(trees.exclude(parent_id=None))
    delete_in_batches(Event.objects.filter(stream_id__in=streams, at__lt=cutoff))
    with transaction.atomic():
        locked = Stream.objects.filter(id__in=streams).select_for_update(skip_locked=True).values_list("id", flat=True)
        streams = list(_idle_since(cutoff).filter(id__in=list(locked)))  # a conversation may have been taken up again
        roots = roots.filter(stream_id__in=streams)
        for of_roots in (IdempotencyKey.objects, RunTerm.objects):
            of_roots.filter(run_id__in=roots.values("id")).delete()
        roots.delete()
        for rows in (Event.objects, PayloadPart.objects):
            rows.filter(stream_id__in=streams).delete()
        Stream.objects.filter(id__in=streams).delete()
        for model, field in hooks.pruned_with_stream:
            model._default_manager.filter(**{f"{field}__in": streams}).delete()


def delete_in_batches(rows: QuerySet[Any]) -> None:
    while rows.model.objects.filter(pk__in=rows.values("pk")[:ROWS_AT_ONCE]).delete()[0]:
        pass
