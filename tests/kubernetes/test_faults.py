"""A pass against an API server that is busy, slow to list, or being written to by others."""

from contextlib import ExitStack

import pytest

from apps.kubernetes import cluster
from apps.kubernetes.objects import CALICO_POLICY, DEPLOYMENT, PLAIN_POLICY, Type
from apps.registry.models import rows_of
from ctxmesh.resources import kinds
from tests.support.manifests import agent, registry
from tests.support.proxy import meddling

AGENTS, REGISTRIES = Type.of(kinds.AGENT), Type.of(kinds.REGISTRY)


@pytest.fixture
def meddle(sync, kube, monkeypatch):
    with ExitStack() as stack:
        yield lambda how: monkeypatch.setenv("KUBECONFIG", stack.enter_context(meddling(kube, how)))


def stored(namespace):
    return sorted(rows_of(kinds.AGENT, namespace).values_list("name", flat=True))


@pytest.mark.parametrize("status", [403, 404, 410, 500])
def test_a_list_that_fails_on_its_second_page_deletes_nothing(
    apply, sync, meddle, kube, namespace, monkeypatch, status
):
    monkeypatch.setattr(cluster, "PAGE_SIZE", 2)
    for name in "abcde":
        kube.create(AGENTS, namespace, agent(name))
    sync()
    assert stored(namespace) == [*"abcde"]

    apply(registry())
    meddle(lambda method, url: status if "continue=" in url else None)
    report = sync()
    assert (report.unread.keys(), report.should_retry) == ({AGENTS}, True)
    assert stored(namespace) == [*"abcde"]
    assert kube.get(REGISTRIES, namespace, "main")["status"]["members"] == [*"abcde"]


def test_calico_being_down_is_not_taken_for_its_absence(apply, sync, meddle, kube, namespace):
    apply(agent("a", image="agent:1"))
    meddle(lambda method, url: 503 if "projectcalico" in url else None)
    assert sync().unread.keys() == {CALICO_POLICY}
    assert kube.list(PLAIN_POLICY, namespace) == kube.list(DEPLOYMENT, namespace) == {}


def test_every_request_is_repeated_after_a_429(apply, sync, meddle, kube, namespace):
    seen = set()
    meddle(lambda *request: None if request in seen else seen.add(request) or 429)
    apply(agent("a", image="agent:1"))
    report = sync()
    assert (report.problems, report.unread) == ({}, {})
    assert "url" in kube.get(AGENTS, namespace, "a")["status"]


def test_a_write_that_meets_someone_elses_is_made_again(apply, sync, meddle, kube, namespace):
    apply(agent("a", image="agent:1"))
    sync()
    apply(agent("a", image="agent:2"))
    races = [{"metadata": {"annotations": {"theirs": "kept"}}}]

    def race(method, url):
        if (method, url) == ("PUT", DEPLOYMENT.path(namespace, "a")) and races:
            kube.patch(DEPLOYMENT, namespace, "a", races.pop())

    meddle(race)
    assert sync().problems == {}
    live = kube.get(DEPLOYMENT, namespace, "a")
    assert live["spec"]["template"]["spec"]["initContainers"][0]["image"] == "agent:2"
    assert live["metadata"]["annotations"]["theirs"] == "kept"


def test_an_object_that_kubectl_creates_during_a_pass_is_not_taken_over(apply, sync, meddle, kube, namespace):
    def race(method, url):
        if (method, url) == ("POST", AGENTS.path(namespace)):
            kube.create(AGENTS, namespace, agent("a", description="kubectl"))

    apply(agent("a", description="API"))
    meddle(race)
    assert sync().problems["AgentDeployment", "a"].reason == "NameConflict"
    assert kube.get(AGENTS, namespace, "a")["spec"]["description"] == "kubectl"


def test_an_agent_joins_no_policy_while_its_old_one_cannot_be_changed(apply, sync, meddle, kube, namespace):
    apply(registry("old"), registry("new"), agent("mover", registry="old"))
    sync()
    apply(agent("mover", registry="new"), agent("newcomer", registry="new"))
    meddle(lambda method, url: 500 if method == "PUT" and url.endswith("registry-old") else None)
    assert sync().problems.keys() == {("AgentRegistry", "old"), ("AgentDeployment", "mover")}
    assert kube.get(CALICO_POLICY, namespace, "ctxmesh-registry-new")["spec"]["selector"].endswith("in {'newcomer'}")


def test_an_object_that_is_deleted_during_a_pass_is_no_problem(sync, meddle, kube, namespace):
    kube.create(AGENTS, namespace, agent("a"))
    meddle(lambda method, url: kube.delete(AGENTS, namespace, "a") if method == "PATCH" else None)
    assert sync().problems == {}
    sync()
    assert stored(namespace) == []
