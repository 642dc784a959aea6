from datetime import timedelta

import pytest
from django.utils import timezone

from apps.registry import resources, revisions
from apps.registry.models import Origin, Revision
from ctxmesh.resources import kinds
from tests.support.manifests import agent, manifest, registry

PATH = "/api/namespaces/default/agentdeployments/a"


def described(text, **options):
    return agent("a", namespace="default", description=text, **options)


def history(api, path=PATH):
    return api.get(f"{path}/revisions").json()["results"]


def numbers(api):
    return [each["revision"] for each in history(api)]


def description(api):
    return api.get(PATH).json()["spec"]["description"]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_every_change_is_a_revision_with_who_made_it_and_what_it_changed(api, api_as):
    eddie = api_as("eddie", namespace="default", role="editor")
    api.apply(described("one"))
    eddie.send("PUT", PATH, described("two"))
    api.apply(described("two", registry="other"))
    eddie.delete(PATH)
    api.apply(described("three"))

    found = history(api)
    assert [(each["revision"], each["user"], each["change"], each["changedFields"]) for each in found] == [
        (5, "root", "created", []),
        (4, "eddie", "deleted", []),
        (3, "root", "configured", ["metadata.labels.registry"]),
        (2, "eddie", "configured", ["spec.description"]),
        (1, "root", "created", []),
    ]
    assert (found[1]["manifest"], found[3]["manifest"]) == (None, described("two"))


def test_what_changes_nothing_is_no_revision(api):
    api.apply(described("one"))
    api.apply(described("one"))
    api.apply(described("two"), "?dryRun=true")
    api.delete(f"{PATH}?dryRun=true")
    api.apply(registry())  # which changes the agent's status
    assert api.apply([described("two"), agent("b", rol="x")]).status_code == 422
    assert numbers(api) == [1]


def test_a_rollback_is_a_new_revision_and_can_itself_be_undone(api):
    for text in ("one", "two", "three"):
        api.apply(described(text))
    assert api.send("POST", f"{PATH}/rollback?dryRun=true", {}).json()["items"][0]["spec"]["description"] == "two"
    assert description(api) == "three"
    steps = [({}, "two"), ({}, "three"), ({"to": 1}, "one"), ({"to": 1}, "one")]
    for body, expected in steps:
        api.send("POST", f"{PATH}/rollback", body)
        assert description(api) == expected
    assert [each["restores"] for each in history(api)] == [1, 3, 2, None, None, None]


def test_a_rollback_brings_back_what_was_deleted(api):
    api.apply(described("one"))
    api.delete(PATH)
    assert api.send("POST", f"{PATH}/rollback", {}).json()["changes"] == ["created"]
    assert (description(api), numbers(api)) == ("one", [3, 2, 1])
    assert refusal(api.send("POST", f"{PATH}/rollback", {"to": 2})) == (422, "invalid")


def test_a_rollback_passes_over_revisions_that_are_like_todays(api):
    for text in ("one", "two"):
        api.apply(described(text))
    api.delete(PATH)
    api.apply(described("two"))
    assert api.send("POST", f"{PATH}/rollback", {}).json()["changes"] == ["configured"]
    assert description(api) == "one"


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (PATH, {}, (409, "no_earlier_revision")),
        (PATH, {"to": 7}, (404, "not_found")),
        (PATH, {"to": 10**30}, (422, "invalid")),
        (PATH, {"to": "1"}, (422, "invalid")),
        (f"{PATH}b", {}, (404, "not_found")),
    ],
)
def test_a_rollback_to_nowhere_is_refused(api, path, body, expected):
    api.apply(described("one"))
    assert refusal(api.send("POST", f"{path}/rollback", body)) == expected


def test_what_kubernetes_changes_has_a_history_but_no_rollback(api, apply):
    for text in ("one", "two"):
        apply(described(text), origin=Origin.KUBERNETES)
    assert refusal(api.send("POST", f"{PATH}/rollback", {})) == (409, "read_only")
    resources.delete(None, kinds.AGENT, "default", "a", origin=Origin.KUBERNETES)
    assert [(each["user"], each["origin"]) for each in history(api)] == [(None, "kubernetes")] * 3


def test_history_follows_the_roles(api, api_as):
    for quota in (1, 2):
        tenant = manifest("Tenant", "acme", None, {"namespaces": ["default"], "quota": {"maxActiveRuns": quota}})
        api.apply([described(str(quota)), tenant])
    viewer, stranger = api_as("vi", namespace="default", role="viewer"), api_as("sam", namespace="far", role="editor")
    assert numbers(viewer) == [2, 1]
    assert [each.send("POST", f"{PATH}/rollback", {}).status_code for each in (viewer, stranger)] == [403, 404]
    assert (stranger.get(f"{PATH}/revisions").status_code, viewer.get("/api/tenants/acme/revisions").status_code) == (
        404,
        403,
    )
    assert api.send("POST", "/api/tenants/acme/rollback", {}).json()["items"][0]["spec"]["quota"] == {
        "maxActiveRuns": 1
    }


def test_if_match_lets_only_the_first_of_two_editors_write(api):
    def put(text, tag):
        return api.put(PATH, described(text), content_type="application/json", headers={"If-Match": tag})

    assert refusal(put("one", "*")) == (412, "precondition_failed")
    api.apply(described("one"))
    seen = api.get(PATH)["ETag"]
    first, second = put("mine", seen), put("yours", seen)
    assert (seen, first["ETag"], refusal(second), description(api)) == (
        '"1"',
        '"2"',
        (412, "precondition_failed"),
        "mine",
    )
    assert api.delete(PATH, headers={"If-Match": seen}).status_code == 412
    assert api.post(f"{PATH}/rollback", {}, "application/json", headers={"If-Match": seen}).status_code == 412
    assert api.post("/api/apply", described("x"), "application/json", headers={"If-Match": '"2"'}).status_code == 422
    assert [put(tag, tag).status_code for tag in ('"9", W/"2"', "*", "")] == [200, 200, 412]


def test_a_resource_that_was_deleted_and_made_again_does_not_match_its_old_tag(api):
    api.apply(described("one"))
    api.delete(PATH)
    api.apply(described("another"))
    assert api.delete(PATH, headers={"If-Match": '"1"'}).status_code == 412


def test_only_the_latest_revisions_are_kept_and_those_that_a_run_uses(api, settings, monkeypatch):
    settings.REVISION_LIMIT = 3
    api.apply(agent("b"))
    with monkeypatch.context() as patch:
        patch.setattr(revisions, "agents_in_use", lambda namespace, agents: [("a", 2), ("b", 1)])
        for number in range(6):
            api.apply(described(str(number)))
    assert numbers(api) == [6, 5, 4, 2]
    api.delete(PATH)
    assert (numbers(api), len(history(api, PATH.removesuffix("a") + "b"))) == ([7, 6, 5], 1)
    assert "only the latest 3 are kept" in api.send("POST", f"{PATH}/rollback", {"to": 1}).json()["error"]["message"]


def test_the_history_of_what_was_deleted_long_ago_is_forgotten(api):
    api.apply([agent(name) for name in ("gone", "back", "recent", "live")])
    for name in ("gone", "back"):
        api.delete(f"/api/namespaces/default/agentdeployments/{name}")
    api.apply(agent("back"))
    Revision.objects.update(at=timezone.now() - timedelta(days=9))
    api.delete("/api/namespaces/default/agentdeployments/recent")
    revisions.forget_deleted(timezone.now() - timedelta(days=7))
    assert sorted(Revision.objects.values_list("name", flat=True)) == [*["back"] * 3, "live", *["recent"] * 2]
