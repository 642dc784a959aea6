"""Which server is asked to cancel a task, once its agent has changed."""

from contextlib import nullcontext

import pytest

from apps.a2a.client import cancelling
from apps.a2a.models import RemoteTask
from apps.registry import resources
from apps.registry.models import AgentDeployment
from apps.runs import services
from apps.runs.models import Run
from ctxmesh.engine.control import StartRequest
from ctxmesh.resources import kinds
from ctxmesh.resources.manifests import parse
from ctxmesh.roles import Caller
from tests.registry.test_versions import rewrite
from tests.support.manifests import agent, registry

FIRST, SECOND = "http://127.0.0.1:9/first", "http://127.0.0.1:9/second"


def serve_at(endpoint):
    resources.apply(None, [parse(registry()), parse(agent("remote", endpoint, protocol="a2a"))])


def delete_agent():
    resources.delete(None, kinds.AGENT, "default", "remote")


@pytest.fixture
def cancel(db, monkeypatch):
    """Cancels the task of a run under that revision, and returns the endpoints that were asked, and the errors."""
    serve_at(FIRST)
    run, asked = services.start_agent(StartRequest(Caller(1, "root", is_superuser=True), "default"), "hi", "remote"), []

    async def request_cancel(remote, task, seconds):
        asked.append(remote.endpoint)

    monkeypatch.setattr(cancelling, "_request_cancel", request_cancel)
    monkeypatch.setattr(cancelling.connections, "borrowed", nullcontext)

    def cancel(revision):
        Run.objects.update(agent_revision=revision)
        return asked, cancelling.cancel([RemoteTask("key", run.id, "task")], 5)

    return cancel


@pytest.mark.parametrize("change", [lambda: serve_at(SECOND), delete_agent], ids=["edited", "deleted"])
def test_a_task_is_cancelled_at_the_server_of_its_runs_revision(cancel, change):
    change()
    assert cancel(revision=1) == ([FIRST], {})


def test_an_agent_that_a_newer_version_wrote_is_worth_another_try(cancel):
    rewrite(AgentDeployment, "remote", novel=1)
    assert cancel(revision=None) == ([], {"key": "The spec of remote cannot be read."})


def test_a_task_whose_server_is_no_longer_known_is_given_up_with_a_warning(cancel, caplog):
    delete_agent()
    assert cancel(revision=None) == ([], {})
    assert "the server of remote is no longer known" in caplog.text
