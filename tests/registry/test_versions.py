"""A stored spec that this version cannot read faults only itself."""

import pytest

from apps.registry import catalogs, namespaces
from apps.registry.models import AgentDeployment, AgentRegistry, AgentTeam, Tenant
from ctxmesh.resources import conditions
from tests.support.manifests import agent, manifest, registry, team

BASE = "/api/namespaces/default"


def rewrite(model, name, **fields):
    """Store what a newer version would."""
    row = model.objects.get(name=name)
    row.spec |= fields
    row.save()
    namespaces.revise([""])
    return row


@pytest.mark.parametrize(
    "novelty", [{"novel": 1}, {"protocol": "telepathy"}, {"runtime": {"novel": 1}}, {"endpoint": 1}]
)
def test_every_route_still_serves_it(api, novelty):
    api.apply([registry(), agent("a")])
    row, url = rewrite(AgentDeployment, "a", **novelty), f"{BASE}/agentdeployments/a"
    assert api.apply(agent("b")).json()["changes"] == ["created"]
    shown = api.get(url).json()
    assert (shown["spec"], shown["status"]) == (row.spec, row.status)
    assert api.get(f"{BASE}/agentdeployments").json()["results"][0] == shown
    assert api.send("PUT", url, agent("a")).status_code == 200
    rewrite(AgentDeployment, "a", **novelty)
    assert api.delete(url).status_code == 204


def test_an_apply_of_others_leaves_sound_what_refers_to_it(api):
    api.apply([registry(), agent("lead"), agent("help"), team("crew", "lead", ["help"])])
    rewrite(AgentDeployment, "help", protocol="telepathy")
    rewrite(AgentRegistry, "main", novel=1)
    [other] = api.apply(agent("other")).json()["items"]
    assert (other["status"]["registry"], conditions.fault_in(AgentTeam.objects.get().status)) == ("main", None)


def test_the_quotas_that_can_be_read_still_hold(api):
    api.apply([registry(), manifest("Tenant", "acme", None, {"namespaces": ["default"]})])
    rewrite(Tenant, "acme", novel=1, quota={"maxActiveRuns": 3, "maxSpawnsPerRun": "many"})
    name, tenant = catalogs.current("default").tenant
    assert (name, tenant.quota.max_active_runs, tenant.quota.max_spawns_per_run) == ("acme", 3, None)
