"""A page makes as many queries for much as for little."""

import pytest
from django.contrib.auth.models import User
from django.db import connections
from django.test import Client
from django.test.utils import CaptureQueriesContext

from tests.support import manifests
from tests.support.stage import failing, fan, step
from tests.support.teams import Talk, asks, delegate, form_team


@pytest.fixture
def queries(platform, django_db_blocker):
    """Counts them by making the page in this process, from the platform's database."""
    usual = connections["default"]
    name = platform.database_url.rpartition("/")[2]
    connection = connections["default"] = type(usual)({**usual.settings_dict, "NAME": name, "OPTIONS": {}})

    def queries(path):
        assert client.get(f"/admin/{path}").status_code == 200, path  # and fills this process's caches
        with CaptureQueriesContext(connection) as captured:
            client.get(f"/admin/{path}")
        return len(captured)

    try:
        with django_db_blocker.unblock():
            client = Client()
            client.force_login(User.objects.get(username="admin"))
            yield queries
    finally:
        connection.close()
        connections["default"] = usual


def test_the_queries_of_a_page_do_not_grow_with_what_it_shows(stage, queries, dead_letter):
    stage.agent("boss", asks(delegate("echo")))
    stage.agent("broken", failing())
    form_team(stage, "boss", ["echo"])
    nested = {"name": "body", "workflowRef": "inner"}
    stage.workflow([step("go")], "inner")
    stage.workflow([fan(parallelism=4), nested], budget={"maxTotalSpawns": 100})
    talk, namespace = Talk(stage), stage.namespace

    def grow(size):
        for n in range(size):
            stage.apply(manifests.workflow(f"unsound-{n}", [step("go", "absent")]), manifests.agent(f"agent-{n}"))
            stage.start({"items": []}, requireApproval=True)
            stage.rest(stage.start_agent("broken"))
            stage.platform.token(f"user-{n}-{namespace}", namespace, "runner")
            talk.say("hello")
            Talk(stage)
            dead_letter()
        return stage.rest(stage.start({"items": list(range(size * 8))}))

    def counts(run):
        lists = ["runs/", "conversations/", "dead-letters/", "workflows/", "agentdeployments/", "audit/"]
        paths = {
            **{path: path for path in ("", "approvals/", "tokens/", "users/", "workers/", "search/?q=n")},
            **{path: f"{path}?namespace={namespace}" for path in lists},
            "run": f"runs/{run['id']}/",
            "node": f"runs/{run['id']}/?step=body",
            "conversation": f"conversations/{talk.id}/",
            "workflow": f"workflows/{namespace}/flow/",
            "editor": f"workflows/{namespace}/flow/edit/",
            "team": f"agentteams/{namespace}/crew/",
            "registry": f"agentregistries/{namespace}/main/",
        }
        return {name: queries(path) for name, path in paths.items()}

    little = counts(grow(1))
    assert counts(grow(3)) == little
    assert max(little.values()) <= 25, little
