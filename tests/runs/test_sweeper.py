"""Taking calls back from workers that are lost."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from apps.runs import models, queries
from apps.runs.worker import sweeper
from apps.runs.worker.calls import Lease


@pytest.mark.parametrize("outage", [False, True])
def test_a_lapsed_lease_is_no_proof_if_the_query_for_it_waited_through_an_outage(db, monkeypatch, outage):
    lapsed = timezone.now() - timedelta(hours=1)
    models.Worker.objects.create(id=uuid4(), name="cut off", slots=1, lease_ends_at=lapsed)
    execute, asked, lease = sweeper.execute, [], Lease(uuid4(), 1)

    def with_a_lost_call(query, *values):
        asked.append(query)
        if query == queries.LOST_LEASES:
            return execute("SELECT %s::uuid, %s::int, 'shop'", lease)
        return execute(query, *values)

    monkeypatch.setattr(sweeper, "execute", with_a_lost_call)
    lost = sweeper.calls_of_lost_workers(is_steady=lambda: not (outage and queries.LOST_LEASES in asked))
    assert (lost, models.Worker.objects.get().slots) == (({}, 1) if outage else ({lease: "shop"}, 0))


def test_only_a_worker_whose_connection_has_closed_has_its_lease_shortened(db):
    [(connected,)] = sweeper.execute("SELECT pg_backend_pid()")
    later = timezone.now() + timedelta(hours=1)
    for name, pid in {"connected": connected, "behind a pooler": None, "killed": 2**30}.items():
        models.Worker.objects.create(id=uuid4(), name=name, slots=1, lease_ends_at=later, backend_pid=pid)
    sweeper.shorten_leases_of_disconnected(2)
    assert [each.name for each in models.Worker.objects.exclude(lease_ends_at=later)] == ["killed"]
