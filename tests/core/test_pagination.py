"""A page holds at most so many bytes, and at least one row."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts.models import AuditEntry
from apps.core import pagination
from tests.support.manifests import agent


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(pagination, "MAX_PAGE_BYTES", 5000)


def test_next_leads_through_every_row_however_large(api):
    sizes = {"a": 1500, "b": 1500, "c": 1500, "d": 9000, "e": 10, "f": 10}
    api.apply([agent(name, model={"routeRef": "r", "instructions": "x" * size}) for name, size in sizes.items()])
    pages, url = [], "/api/namespaces/default/agentdeployments"
    while url:
        page = api.get(url).json()
        pages, url = [*pages, "".join(each["metadata"]["name"] for each in page["results"])], page["next"]
    assert pages == ["ab", "c", "d", "ef"]


def test_a_column_that_is_not_loaded_does_not_count(db):
    AuditEntry.objects.bulk_create(AuditEntry(detail="x" * 4000) for _ in range(3))
    entries = AuditEntry.objects.all()
    with CaptureQueriesContext(connection) as queries:
        assert pagination.first_rows(entries, ["id"], 10) == ([entries.earliest("id")], True)
    assert queries[1]["sql"].endswith("LIMIT 1")
    for without in (entries.defer("detail"), entries.only("at")):
        assert pagination.first_rows(without, ["id"], 10) == (list(entries.order_by("id")), False)
