from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.conversations import services as conversations
from apps.registry import resources
from apps.registry.models import AgentRegistry
from apps.runs import retention, services
from apps.runs.models import Run
from apps.runs.runtime import engine
from apps.webhooks import outbox
from apps.webhooks.models import WebhookDelivery
from ctxmesh.engine import ids
from ctxmesh.engine.control import StartRequest
from ctxmesh.errors import Refusal
from ctxmesh.resources import kinds
from ctxmesh.resources.manifests import parse
from ctxmesh.roles import Caller
from ctxmesh.specs.registry import RegistrySpec
from tests.registry.test_versions import rewrite
from tests.support import manifests

ROOT = Caller(1, "root", is_superuser=True)
WEBHOOK = {"url": "http://127.0.0.1:9/hook", "secretRef": "key"}


def started(**spec):
    resources.apply(None, [parse(manifests.registry(**spec)), parse(manifests.agent("echo"))])
    return services.start_agent(StartRequest(ROOT, "default"), "hello", "echo")


def test_a_delivery_is_committed_with_the_end_of_its_run_or_not_at_all(db):
    run = started(webhooks=[WEBHOOK])
    with transaction.atomic():
        services.cancel(ROOT, run.id)
        assert WebhookDelivery.objects.get().run["status"] == "cancelled"
        transaction.set_rollback(True)
    assert (Run.objects.get().status, WebhookDelivery.objects.count()) == ("queued", 0)


@pytest.mark.parametrize("labels", [None, {"registry": "other"}], ids=["deleted", "moved"])
def test_the_registry_that_a_run_began_in_hears_of_it_whatever_becomes_of_its_agent(db, labels):
    run = started(webhooks=[WEBHOOK])
    conversation = conversations.create(ROOT, "default", "echo")
    turn, held = (conversations.send(ROOT, conversation.id, text) for text in ("first", "second"))
    if labels:
        moved = manifests.agent("echo")
        moved["metadata"]["labels"] = labels
        resources.apply(None, [parse(manifests.registry("other", webhooks=[WEBHOOK])), parse(moved)])
    else:
        resources.delete(None, kinds.AGENT, "default", "echo")
    for each in (run, held, turn):
        services.cancel(ROOT, each.id)
    assert set(WebhookDelivery.objects.values_list("run_id", "registry")) == {(x.id, "main") for x in (run, held, turn)}


def test_a_registry_that_a_newer_version_wrote_still_gets_its_delivery(db):
    run = started(webhooks=[WEBHOOK])
    rewrite(AgentRegistry, "main", novel=1)
    services.cancel(ROOT, run.id)
    assert WebhookDelivery.objects.get().receiver == outbox.receiver_id("default", "main", WEBHOOK["url"])


def test_a_namespace_without_webhooks_makes_no_query_for_them(db):
    run = started()
    with CaptureQueriesContext(connection) as captured:
        services.cancel(ROOT, run.id)
    assert [each["sql"] for each in captured if "auditentry" not in each["sql"]] == []


def test_retention_spares_a_run_until_its_webhook_is_delivered(db, settings, monkeypatch):
    services.cancel(ROOT, started(webhooks=[WEBHOOK]).id)
    settings.RETENTION_DAYS, tomorrow = 0.5, timezone.now() + timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: tomorrow)
    retention.prune()
    assert WebhookDelivery.objects.update(status="delivered", due_at=None, run=None) == Run.objects.count() == 1
    retention.prune()
    assert WebhookDelivery.objects.count() == Run.objects.count() == 0


def test_old_deliveries_are_pruned_unless_they_are_pending(db):
    def delivery(days, **state):
        at = timezone.now() - timedelta(days=days)
        id = ids.new_id(at, engine.env.random)
        return WebhookDelivery.objects.create(id=id, receiver=id, stream_id=id, run_id=id, created_at=at, **state)

    delivery(8, status="delivered"), delivery(8, status="abandoned")
    kept = {delivery(6, status="delivered"), delivery(8, due_at=timezone.now(), run={})}
    outbox.prune_deliveries()
    assert set(WebhookDelivery.objects.all()) == kept


@pytest.mark.parametrize(
    ("webhooks", "message"),
    [
        ([{**WEBHOOK, "events": ["run.started"]}], "should be 'run.finished' or 'run.requires_action'"),
        ([{**WEBHOOK, "events": []}], "at least 1 item"),
        ([{"url": WEBHOOK["url"]}], "secretRef: is required"),
        ([{**WEBHOOK, "secretRef": "../other/key"}], "secretRef: "),
        ([{**WEBHOOK, "url": "ftp://example.com"}], "should be an http:// or https:// URL"),
        ([WEBHOOK, WEBHOOK], "should name each url once"),
    ],
)
def test_a_malformed_webhook_is_refused(webhooks, message):
    with pytest.raises(Refusal, match=message):
        RegistrySpec.parse({"memberSelector": {}, "webhooks": webhooks})
