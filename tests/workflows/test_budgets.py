"""A tenant's quota under real concurrency."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import manifests
from tests.support.stage import Gate, fan, step
from tests.support.waiting import eventually


def tenant(stage, most):
    spec = {"namespaces": [stage.namespace], "quota": {"maxActiveRuns": most}}
    stage.platform.apply(manifests.manifest("Tenant", stage.namespace, None, spec))


def test_every_run_that_a_tenant_accepts_in_a_burst_finishes(stage):
    gate = Gate()
    tenant(stage, 10)
    stage.agent("slow", gate)
    stage.workflow([step("a", "slow", next="b"), step("b")])
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: stage.post("/api/workflows/flow/runs"), range(20)))
    gate.open()
    assert {each.status_code for each in replies} == {202, 429}
    assert {stage.rest(each.json())["status"] for each in replies if each.status_code == 202} == {"succeeded"}


def test_a_map_waits_for_room_in_its_tenant_and_widens_when_there_is_some(stage):
    items, other = Gate(), Gate()
    tenant(stage, 4)
    stage.agent("slow", items), stage.agent("other", other)
    stage.workflow([fan(parallelism=4), step("body", "slow")])
    stage.start_agent("other")
    run = stage.start({"items": [1, 2, 3, 4]})
    assert eventually(lambda: stage.children(run) and stage.get(run)["waitingFor"])["reason"] == "tenant_quota"
    assert len(stage.children(run)) == 2
    other.open()
    stage.calls("slow", 3)
    assert len(stage.children(run)) == 3
    items.open()
    assert stage.rest(run)["output"] == [1, 2, 3, 4]
