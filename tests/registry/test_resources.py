from itertools import permutations

import pytest
from django.core import serializers
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts.models import AuditEntry
from apps.registry import resources
from apps.registry.models import AgentDeployment, AgentTeam, Namespace, Origin
from ctxmesh.errors import Refusal
from ctxmesh.resources import conditions, kinds
from tests.support.manifests import agent, registry, team

TEAM = [registry(), agent("boss"), agent("a"), team("t", "boss", ["a"])]


def condition(model, name):
    [validated] = model.objects.get(name=name).status["conditions"]
    return validated


@pytest.mark.parametrize("order", list(permutations(TEAM))[::5])
def test_the_order_of_applying_does_not_matter(apply, order):
    for value in order:
        apply(value)
    assert condition(AgentTeam, "t")["status"] == "True"


def test_a_resource_is_judged_again_when_what_it_needs_goes_changes_or_returns(apply, namespace):
    apply(*TEAM)
    resources.delete(None, kinds.AGENT, namespace, "a")
    assert "no AgentDeployment 'a'" in condition(AgentTeam, "t")["message"]
    apply(agent("a", registry="other"))
    assert "not a member" in condition(AgentTeam, "t")["message"]
    apply(agent("a"))
    assert condition(AgentTeam, "t")["status"] == "True"
    assert AgentTeam.objects.get().generation == 1


def test_an_edit_does_not_make_the_older_registry_the_newer(apply):
    apply(registry("zeta", memberSelector={}), agent("a"))
    apply(registry("alpha", memberSelector={}))
    zeta, alpha = apply(registry("zeta", memberSelector={}, roles=["x"]), registry("alpha", memberSelector={}))
    assert (zeta.status["members"], alpha.status["members"]) == (["a"], [])


def test_applying_the_same_again_writes_nothing(apply):
    rows = apply(*TEAM)
    before = Namespace.objects.get().revision, AuditEntry.objects.count()
    with CaptureQueriesContext(connection) as queries:
        apply(*map(resources.render, rows))
    assert not [query for query in queries if "UPDATE SET" in query["sql"] or query["sql"].startswith("UPDATE")]
    assert (Namespace.objects.get().revision, AuditEntry.objects.count()) == before


def test_the_generation_counts_changes_to_the_spec_alone(apply):
    [first] = apply(agent("a", runtime={"outputSchema": {"const": 1}}))
    [relabelled] = apply(agent("a", registry="other", runtime={"outputSchema": {"const": 1}}))
    [changed] = apply(agent("a", runtime={"outputSchema": {"const": True}}))
    assert [row.generation for row in (first, relabelled, changed)] == [1, 1, 2]
    assert condition(AgentDeployment, "a")["observedGeneration"] == 2
    assert AgentDeployment.objects.get().uid == first.uid


def test_the_transition_time_moves_only_when_soundness_does(apply):
    [row] = apply(agent("a"))
    row.status["conditions"][0]["lastTransitionTime"] = long_ago = "2020-01-01T00:00:00Z"
    row.save()
    apply(agent("a", description="edited"))
    assert condition(AgentDeployment, "a")["lastTransitionTime"] == long_ago
    apply(agent("a", guardrailPolicyRef="none"))
    assert condition(AgentDeployment, "a")["lastTransitionTime"] > long_ago


def test_a_refusal_in_one_namespace_stores_nothing_in_another(apply):
    apply(registry())
    with pytest.raises(Refusal, match="immutable"):
        apply(agent("a", namespace="a-first"), registry(registryId="renamed"))
    assert not AgentDeployment.objects.exists()
    apply(registry(registryId="main"))


def test_a_dry_run_judges_but_leaves_no_trace(apply):
    [row] = apply(team("t", "boss", ["a"]), dry_run=True)
    assert "registryRef" in conditions.fault_in(row.status)
    assert not any(model.objects.exists() for model in (AgentTeam, Namespace, AuditEntry))


@pytest.mark.parametrize(("owner", "other"), list(permutations(Origin)))
def test_only_the_side_that_created_a_resource_changes_it(apply, namespace, owner, other):
    apply(agent("a"), origin=owner)
    with pytest.raises(Refusal) as applying:
        apply(agent("a", role="reviewer"), origin=other)
    with pytest.raises(Refusal) as deleting:
        resources.delete(None, kinds.AGENT, namespace, "a", origin=other)
    assert applying.value.status == deleting.value.status == 409


def test_any_json_is_stored_exactly(apply):
    schema = {"z": "\0", "a": "\ud800 é 🙂", "\\u0000": [1.5, None]}
    apply(agent("a", runtime={"outputSchema": schema}))
    assert list(AgentDeployment.objects.get().spec["runtime"]["outputSchema"].items()) == list(schema.items())


def test_a_resource_survives_dumpdata_and_loaddata(apply):
    [row] = apply(agent("a"))
    [loaded] = serializers.deserialize("json", serializers.serialize("json", [row]))
    assert (loaded.object.spec, loaded.object.status) == (row.spec, row.status)


def test_a_thousand_agents_in_fifty_registries_take_a_few_queries(apply, django_assert_max_num_queries):
    fleet = [agent(f"a{n}", registry=f"r{n % 50}") for n in range(1000)] + [registry(f"r{n}") for n in range(50)]
    with django_assert_max_num_queries(24):
        rows = apply(*fleet)
    assert {len(row.status["members"]) for row in rows[1000:]} == {20}
