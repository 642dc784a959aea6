from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from apps.conversations.models import Conversation
from apps.mesh.models import DeadLetter
from apps.runs import retention
from apps.runs.models import Event, IdempotencyKey, PayloadPart, Pin, Run, Stream, TurnEntry
from apps.runs.runtime import engine
from ctxmesh.engine import ids, transitions
from ctxmesh.engine.outcomes import Origin, RunRequest, Spawn, cancelled

pytestmark = pytest.mark.django_db
REQUEST = RunRequest("agent", "agent", "large " * 1000)


def stream_from(days_ago, finished_days_ago):
    """A root with five children, a turn, a large input and an idempotency key."""
    born = ids.first_at(timezone.now() - timedelta(days=days_ago))
    stream = Stream.objects.create(id=UUID(int=born.int + Stream.objects.count()), namespace="default")

    def grow(uow):
        uow.now -= timedelta(days=days_ago if finished_days_ago is None else finished_days_ago)
        root = transitions.create_root(uow, REQUEST, Origin(1, "ann"))
        uow.append_turn_entry(root, 0, {})
        transitions.apply(uow, root, Spawn([REQUEST] * 5))
        transitions.settle(uow)
        if finished_days_ago is not None:
            transitions.apply(uow, root, cancelled("Enough."))
        return root

    root = engine.on_stream(stream.id, grow)
    IdempotencyKey.objects.create(id=str(root.id), request_digest="", run_id=root.id)
    return stream.id


def rows():
    models = Stream, Run, Event, IdempotencyKey, PayloadPart, TurnEntry
    return [set(model.objects.values_list("pk", flat=True)) for model in models]


def test_nothing_is_pruned_by_default():
    stream_from(400, 400)
    before = rows()
    retention.prune()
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
    retention.prune()
    assert (rows(), Conversation.objects.count()) == (kept, 0)


def test_a_pin_goes_once_no_run_has_it_and_none_has_started_with_it_for_a_day(settings):
    stream_from(1, 1)
    Run.objects.update(pin_id="in-use")
    for name, hours in (("in-use", 100), ("recent", 23), ("old", 25)):
        Pin.objects.create(id=name, specs={}, used_at=timezone.now() - timedelta(hours=hours))
    settings.RETENTION_DAYS = 30
    retention.prune()
    assert set(Pin.objects.values_list("id", flat=True)) == {"in-use", "recent"}
