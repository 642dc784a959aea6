"""The budgets of nested workflows, and a tenant's room for a map."""

import pytest

from tests.support import manifests
from tests.support.local import held
from tests.support.stage import fan, step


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


@pytest.mark.parametrize(("own", "status"), [({}, "succeeded"), ({"budget": {"maxTotalSpawns": 20}}, "failed")])
def test_a_nested_workflow_with_no_budget_is_bound_by_those_around_it_alone(local, own, status):
    local.workflow([fan(), step("body")], name="inner", **own)
    steps, items = [{"name": "a", "workflowRef": "inner"}], {"items": list(range(25))}
    assert local.run(steps, items, budget={"maxTotalSpawns": 30})["status"] == status
    assert local.run(steps, items, budget={"maxTotalSpawns": 22})["error"]["type"] == "budget_exceeded"
