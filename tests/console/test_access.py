"""Roles hold in the admin as they do in the API."""

import json
import re
from contextlib import closing
from uuid import uuid4

import httpx
import pytest

from apps.console.urls import urlpatterns
from tests.support import manifests
from tests.support.console import Visitor
from tests.support.stage import Stage, failing, step
from tests.support.teams import Talk, form_team

GATED = [step("go", approval=True)]


def every_route(namespace="shop", name="flow", id=None):
    values = {
        "<uuid:id>": str(id or uuid4()),
        "<int:id>": "1",
        "<slug:namespace>": namespace,
        "<slug:name>": name,
        "<slug:prefix>": "ctxm_0",
        "<global:section>": "tenants",
    }
    routes = [str(each.pattern) for each in urlpatterns if each.name not in ("login", "sso", "sso_callback", "logout")]
    return [re.sub("<.*?>", lambda part: values.get(part[0], "workflows"), route) for route in routes]


def test_every_route_wants_a_login_and_every_post_a_csrf_token(platform, visit):
    visitor = visit("superuser")
    with httpx.Client(base_url=visitor.base_url, trust_env=False) as stranger:
        for path in every_route():
            assert stranger.get(path).headers["Location"].startswith("/admin/login/"), path
            assert visitor.post(path).status_code == 403, path


def test_a_user_of_one_namespace_finds_nothing_of_another(stage, agents, visit, dead_letter):
    stage.agent("secret-agent", failing(message="secret"))
    form_team(stage, "echo", ["secret-agent"], "secret-team")
    stage.workflow([step("go", "secret-agent", approval=True)], "secret-flow")
    stage.apply(manifests.workflow("secret-unsound", [step("go", "absent")]))
    waiting = stage.rest(stage.start("secret", "secret-flow"))
    failed = stage.rest(stage.start_agent("secret-agent"))
    talk, letter = Talk(stage, team="secret-team"), dead_letter("secret")

    home = Stage(stage.platform, agents, f"home-{uuid4().hex[:8]}")
    own = home.run([step("go")])
    outsider = visit("editor", namespace=home.namespace)
    pages = outsider.crawl()
    assert f"runs/{own['id']}/" in pages
    hidden = ("secret", stage.namespace, waiting["id"], failed["id"], talk.id, letter)
    assert [(path, word) for path, html in pages.items() for word in hidden if word in html] == []

    for listing in ("runs", "workflows", "conversations", "dead-letters", "audit"):
        assert "<table" not in outsider.get(f"{listing}/?namespace={stage.namespace}").text
    assert "secret-" not in outsider.read("search/?q=secret")
    assert outsider.get(f"search/?q={waiting['id']}").status_code == 200
    assert outsider.get(f"runs/{own['id']}/?node={waiting['id']}").status_code == 404
    draft = manifests.workflow("probe", [step("go", "secret-agen")], namespace=stage.namespace)
    assert "secret-agent" not in outsider.act("review/", text=json.dumps(draft))

    form = {"decision": "approve", "question": waiting["requiresAction"]["id"], "step": "go", "input": "1", "text": "x"}
    aimed = {
        path for id in (waiting["id"], talk.id, letter) for path in every_route(stage.namespace, "secret-flow", id)
    }
    for path in (each for each in aimed if any(word in each for word in hidden[1:])):
        assert {outsider.get(path).status_code, outsider.submit(path, **form).status_code} - {405} == {404}, path
    assert stage.get(waiting)["status"] == "requires_action"


@pytest.mark.parametrize(
    ("role", "theirs", "start", "edit"),
    [("runner", 404, 200, 403), ("viewer", 403, 403, 403), ("editor", 200, 200, 200)],
)
def test_each_action_is_allowed_or_refused_as_in_the_api(stage, visit, role, theirs, start, edit):
    visitor, flow = visit(role), f"workflows/{stage.namespace}/flow"
    api = visitor.api
    stage.workflow(GATED)

    def outcomes(*responses):
        return {200 if each.status_code < 400 else each.status_code for each in responses}

    def on_anothers_runs(in_admin, in_api, body=None, **form):
        first, second = stage.rest(stage.start()), stage.rest(stage.start())
        return outcomes(
            visitor.submit(f"runs/{first['id']}/{in_admin}/", question=first["requiresAction"]["id"], **form),
            api.post(f"/api/runs/{second['id']}/{in_api}", json=body),
        )

    assert on_anothers_runs("cancel", "cancel") == {theirs}
    assert on_anothers_runs("decide", "resume", {"decision": "deny"}, decision="deny") == {theirs}
    assert on_anothers_runs("fork", "fork", {"fromStep": "go"}, step="go") == {theirs}
    assert outcomes(visitor.submit(f"{flow}/start/", input="{}"), stage.post("/api/workflows/flow/runs", api)) == {
        start
    }
    assert outcomes(visitor.get(f"{flow}/edit/")) == {edit}
    deleting = api.delete(f"/api/namespaces/{stage.namespace}/agentdeployments/echo")
    assert outcomes(visitor.submit(f"{flow}/delete/"), deleting) == {edit}

    done = stage.platform.sql("SELECT action FROM registry_auditentry WHERE username = %s ORDER BY id", [visitor.user])
    twice = [(each,) for each in ("cancel", "deny", "fork", "delete") for _ in "12"]
    assert done == (twice if role == "editor" else [])


def test_a_runner_sees_only_their_own_and_is_offered_no_gate_that_takes_an_editor(stage, visit):
    runner, editor = visit("runner"), visit("editor")
    stage.workflow([step("go", approval={"by": "editor"})])
    theirs, own = stage.rest(stage.start()), stage.rest(stage.start(api=runner.api))
    stage.cancel(theirs)
    pages = runner.crawl()
    assert [path for path, html in pages.items() if theirs["id"] in html] == []
    assert "Approve" not in pages[f"runs/{own['id']}/"]
    assert "Nothing waits" in pages["approvals/"]

    form = {"decision": "approve", "question": own["requiresAction"]["id"]}
    assert runner.submit(f"runs/{own['id']}/decide/", **form).status_code == 403
    assert "You approved" in editor.act(f"runs/{own['id']}/decide/", **form)
    assert stage.rest(own)["status"] == "succeeded"


def test_only_a_superuser_manages_users_tokens_tenants_and_workers(stage, visit):
    editor, other = visit("editor"), visit("viewer")
    for path in ("users/", "users/1/", "workers/", "tenants/", "tenants/any/", "new/tenants/"):
        assert editor.get(path).status_code == 403, path
    form = {"user": editor.user, "username": "new", "namespace": "x", "role": "editor", "password": "long enough 123"}
    for path in ("tokens/", "users/new/", "users/1/role/", "users/1/standing/", "users/1/password/"):
        assert editor.submit(path, **form).status_code == 403, path

    mine, theirs = (each.api.headers["Authorization"].removeprefix("Bearer ")[:16] for each in (editor, other))
    assert re.findall(r"ctxm_\w+", editor.read("tokens/")) == [mine]
    assert editor.submit(f"tokens/{theirs}/revoke/").status_code == 404
    editor.submit(f"tokens/{mine}/revoke/")
    assert [each.api.get("/api/whoami").status_code for each in (editor, other)] == [401, 200]


def test_a_superuser_makes_a_user_who_can_then_work_until_deactivated(platform, namespace, visit):
    root, name = visit("superuser"), f"new-{namespace}"
    person = root.submit("users/new/", username=name).headers["Location"].removeprefix("/admin/")
    root.submit(f"{person}role/", namespace=namespace, role="viewer")
    assert "too short" in root.act(f"{person}password/", password="short")
    root.submit(f"{person}password/", password="long enough 123")
    issued = root.submit("tokens/", user=name, scopes="read write", expires="2099-01-31")
    api = platform.http(re.search(r'id="issued"[^>]*>(\w+)', issued.text)[1])
    assert "2099-01-31 00:00 UTC" in issued.text
    assert api.get("/api/whoami").json()["expiresAt"] == "2099-01-31T00:00:00Z"
    assert "no-store" in issued.headers["Cache-Control"]
    assert api.get(f"/api/namespaces/{namespace}/workflows").status_code == 200
    with closing(Visitor(platform, name, "long enough 123")) as newcomer:
        assert newcomer.get("").status_code == 200
        root.submit(f"{person}standing/")
        assert (newcomer.get("").status_code, api.get("/api/whoami").status_code) == (302, 401)
    logged = re.findall(r"\b[a-z]+_[a-z]+(?= (?:User|Token)/)", root.read(f"audit/?username={root.user}"))
    assert logged == ["set_user", "create_token", "set_password", "set_role", "create_user"]

    [(own,)] = platform.sql("SELECT id FROM auth_user WHERE username = %s", [root.user])
    assert "Another superuser" in root.act(f"users/{own}/standing/")
