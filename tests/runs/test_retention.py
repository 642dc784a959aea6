from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from apps.conversations.models import Conversation
from apps.mesh.models import DeadLetter
from apps.runs import ids
from apps.runs.engine import births, locking, transitions
from apps.runs.engine.outcomes import Draft, Spawn, cancelled
from apps.runs.models import Event, IdempotencyKey, Run, Stream
from apps.runs.worker import retention

pytestmark = pytest.mark.django_db
DRAFT = Draft("agent", "agent", None)


def stream_from(days_ago, finished_days_ago):
    """A root with five children, and its idempotency key."""
    born = ids.first_at(timezone.now() - timedelta(days=days_ago))
    stream = Stream.objects.create(id=UUID(int=born.int + Stream.objects.count()), namespace="default")
    with locking.locked_stream(stream.id) as tree:
        tree.now -= timedelta(days=days_ago if finished_days_ago is None else finished_days_ago)
        root = births.root(tree, DRAFT, births.Origin(1, "ann"))
        transitions.apply(tree, root, Spawn([DRAFT] * 5))
        transitions.settle(tree)
        if finished_days_ago is not None:
            transitions.apply(tree, root, cancelled("Enough."))
    IdempotencyKey.objects.create(id=str(root.id), request_digest="", run_id=root.id)
    return stream.id


def rows():
    return [set(model.objects.values_list("pk", flat=True)) for model in (Stream, Run, Event, IdempotencyKey)]


def test_nothing_is_pruned_by_default():
    stream_from(400, 400)
    before = rows()
    retention.prune_old_runs()
    assert rows() == before


def test_only_streams_that_ended_long_ago_go_and_they_go_whole(settings, monkeypatch):
    stream_from(40, 1), stream_from(40, None), stream_from(1, 1)
    undelivered = stream_from(40, 40)
    letter = {"user_id": 1, "run_id": undelivered, "deliveries": 3, "envelope": {}, "error": {}}
    DeadLetter.objects.create(id=undelivered, stream_id=undelivered, created_at=timezone.now(), **letter)
    kept = rows()
    old = [stream_from(40, 31) for _ in range(5)]
    Conversation.objects.create(id=old[0], user_id=1)

    settings.RETENTION_DAYS = 30
    monkeypatch.setattr(retention, "STREAMS_AT_ONCE", 2)
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 3)
    retention.prune_old_runs()
    assert (rows(), Conversation.objects.count()) == (kept, 0)
