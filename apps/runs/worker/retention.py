"""Pruning old runs. A stream goes as a whole: a tree with its messages, or a conversation with all its turns."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from apps.mesh.models import DeadLetter
from apps.runs import ids
from apps.runs.models import Event, IdempotencyKey, Run, Stream

STREAMS_AT_ONCE = 200
ROWS_AT_ONCE = 5000

_dependants: list[Callable[[list[UUID]], object]] = []


def register(delete_for_streams: Callable[[list[UUID]], object]) -> None:
    """For an app that keeps rows of its own about a stream."""
    _dependants.append(delete_for_streams)


def prune_old_runs() -> None:
    if not settings.RETENTION_DAYS:
        return
    cutoff, after = timezone.now() - timedelta(days=settings.RETENTION_DAYS), UUID(int=0)
    while streams := list(_idle_since(cutoff).filter(id__gt=after).order_by("id")[:STREAMS_AT_ONCE]):
        _prune(streams, cutoff)
        after = streams[-1]


def _idle_since(cutoff: datetime) -> QuerySet[Stream, UUID]:
    recent = Run.objects.filter(stream_id=OuterRef("id"), parent_id=None).exclude(finished_at__lt=cutoff)
    letters = DeadLetter.objects.filter(stream_id=OuterRef("id"))
    idle = Stream.objects.filter(~Exists(recent), ~Exists(letters), id__lt=ids.first_at(cutoff))
    return idle.values_list("id", flat=True)


def _prune(streams: list[UUID], cutoff: datetime) -> None:
    """The bulk first, in short transactions. The roots go last, so that a pass which is cut short can be finished."""
    roots = Run.objects.filter(stream_id__in=streams, parent_id=None, finished_at__lt=cutoff)
    _delete_in_batches(Run.objects.filter(root_id__in=roots.values("id")).exclude(parent_id=None))
    _delete_in_batches(Event.objects.filter(stream_id__in=streams, at__lt=cutoff))
    with transaction.atomic():
        locked = Stream.objects.filter(id__in=streams).select_for_update(skip_locked=True).values_list("id", flat=True)
        streams = list(_idle_since(cutoff).filter(id__in=list(locked)))  # a conversation may have been taken up again
        roots = roots.filter(stream_id__in=streams)
        IdempotencyKey.objects.filter(run_id__in=roots.values("id")).delete()
        for rows in (roots, Event.objects.filter(stream_id__in=streams), Stream.objects.filter(id__in=streams)):
            rows.delete()
        for delete in _dependants:
            delete(streams)


def _delete_in_batches(rows: QuerySet[Any]) -> None:
    while rows.model.objects.filter(pk__in=rows.values("pk")[:ROWS_AT_ONCE]).delete()[0]:
        pass
