"""The budgets of nested workflows, and a tenant's room for a map."""

from unittest.mock import Mock

import pytest

from tests.support import manifests
from tests.support.local import held
from tests.support.stage import fan, step
from tests.support.steps import ask, parallel, signal, wait


def tenant(local, most):
    spec = {"namespaces": [local.namespace], "quota": {"maxActiveRuns": most}}
    local.apply(manifests.manifest("Tenant", local.namespace, None, spec))


def test_a_map_waits_for_room_in_its_tenant_and_widens_when_there_is_some(local):
    tenant(local, 4)
    local.agent("slow", held), local.agent("other", held)
    local.workflow([fan(parallelism=4), step("body", "slow")])
    local.start_agent("other")
    run = local.start({"items": [1, 2, 3, 4]})
    assert run["waitingFor"]["reason"] == "tenant_quota"
    assert len(local.children(run)) == 2
    local.release("other")
    local.sleep(10)
    assert len(local.children(run)) == 3
    local.release("slow")
    assert local.rest(run)["output"] == [1, 2, 3, 4]


def test_a_map_that_finds_no_room_asks_ever_more_rarely(local, monkeypatch):
    tenant(local, 1)
    run = local.start({"items": [1, 2]}, {"registryRef": "main", "steps": [fan(parallelism=2), signal("body")]})
    monkeypatch.setattr(local.store, "count_unfinished", counting := Mock(wraps=local.store.count_unfinished))
    local.sleep(3600)
    assert (local.get(run)["waitingFor"]["reason"], 30 < counting.call_count < 70) == ("tenant_quota", True)


@pytest.mark.parametrize(
    "first", [signal("a"), ask("a"), step("a", approval=True), {"name": "a", "workflowRef": "inner"}]
)
def test_a_branch_that_pauses_does_not_keep_the_others_waiting_for_room(local, first):
    tenant(local, 1)
    local.workflow([signal("paid")], name="inner")
    run = local.run([parallel("a", "b", completion="any"), first, wait("b", {"seconds": 60})])
    assert run["output"] == {"b": None}
    local.workflow([parallel("a", "bill"), first, step("bill")])
    local.start()
    assert len(local.calls("echo")) == 1


def test_branches_that_never_pause_take_turns_in_a_full_tenant(local):
    tenant(local, 1)
    local.agent("slow", held)
    local.workflow([parallel("a", "b"), step("a", "slow"), step("b", "slow")])
    assert local.steps(local.start()) == ["a"]


@pytest.mark.parametrize(("own", "status"), [({}, "succeeded"), ({"budget": {"maxTotalSpawns": 20}}, "failed")])
def test_a_nested_workflow_with_no_budget_is_bound_by_those_around_it_alone(local, own, status):
    local.workflow([fan(), step("body")], name="inner", **own)
    steps, items = [{"name": "a", "workflowRef": "inner"}], {"items": list(range(25))}
    assert local.run(steps, items, budget={"maxTotalSpawns": 30})["status"] == status
    assert local.run(steps, items, budget={"maxTotalSpawns": 22})["error"]["type"] == "budget_exceeded"
