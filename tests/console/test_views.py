"""Pages made in this process, over rows and moments that a platform cannot be brought to."""

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import ExternalIdentity
from apps.console import yaml_editor
from apps.console.views import signals
from apps.conversations import services as conversations
from apps.registry import resources
from apps.registry.models import AgentRegistry
from apps.runs.models import Event, Run
from apps.runs.runtime import engine
from apps.workflows import services as workflows
from ctxmesh import yamltext
from ctxmesh.engine import transitions
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.effects import ExecuteMessage
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.resources.manifests import parse
from ctxmesh.roles import Caller
from tests.registry.test_versions import rewrite
from tests.support.manifests import agent, registry, workflow
from tests.support.steps import signal


@pytest.fixture
def root(db, client):
    """A superuser, whom `client` is logged in as."""
    user = User.objects.create(username="root", is_superuser=True, is_staff=True)
    client.force_login(user)
    return Caller(user.pk, "root", is_superuser=True)


def test_a_page_that_needs_a_newer_version_is_unavailable(root, client, monkeypatch):
    def unreadable(caller):
        raise NewerVersion

    monkeypatch.setattr(conversations, "conversations", unreadable)
    response = client.get("/admin/conversations/")
    assert (response.status_code, "needs a newer version" in response.text) == (503, True)


def test_a_role_in_a_namespace_named_items_is_shown(root, client):
    ExternalIdentity.objects.create(user_id=root.user_id, roles={"items": "viewer"}, issued_at=timezone.now())
    for path in ("users/", f"users/{root.user_id}/"):
        assert " in items, by " in client.get(f"/admin/{path}").text


def test_the_editor_judges_as_an_apply_does_beside_what_a_newer_version_wrote(root):
    resources.apply(None, [parse(registry()), parse(agent("echo"))])
    rewrite(AgentRegistry, "main", novel=1)
    review = yaml_editor.review(root, yamltext.dumps(workflow("flow", [{"name": "go", "agentRef": "echo"}])), "default")
    assert ([each for each in review.findings if each.severity != "warning"], review.broken) == ([], [])


def test_a_signal_is_not_passed_to_a_later_wait_if_another_comes_first(root, client, monkeypatch):
    steps = [signal("first", next="second"), signal("second")]
    resources.apply(None, [parse(registry()), parse(workflow("flow", steps))])
    run, hold_up = workflows.start(StartRequest(root, "default"), "flow", None), signals.hold_up
    engine.on_run(run.id, lambda uow, run: transitions.execute(uow, run, ExecuteMessage.of(run)))

    def overtaken(run, data):
        workflows.signal(root, run.id, "go", None)
        return hold_up(run, data)

    monkeypatch.setattr(signals, "hold_up", overtaken)
    monkeypatch.setattr(workflows, "signal", transaction.atomic(workflows.signal))  # a refusal rolls back only itself
    form = {"visit": Run.objects.get().state["visits"]}
    assert "That step no longer waits" in client.post(f"/admin/runs/{run.id}/signal/", form, follow=True).text
    assert Event.objects.filter(type="signal").count() == 1
