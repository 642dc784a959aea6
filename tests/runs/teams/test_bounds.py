"""The bounds of teams that rest on counts in PostgreSQL."""

from tests.support import manifests
from tests.support.stage import Gate, refusal
from tests.support.teams import asks, delegate, form_team, outcomes, start_team
from tests.support.waiting import eventually

ECHO = delegate("echo")


def tenant(stage, **quota):
    stage.platform.apply(
        manifests.manifest("Tenant", stage.namespace, None, {"namespaces": [stage.namespace], "quota": quota})
    )


def test_a_tenant_at_its_active_runs_is_denied_spawns_and_new_roots(stage):
    tenant(stage, maxActiveRuns=2)
    stage.agent("slow", slow := Gate())
    stage.agent("boss", asks([delegate("slow"), ECHO], ECHO))
    form_team(stage, "boss", ["slow", "echo"])
    run = start_team(stage)
    stage.calls("slow", 1)
    assert refusal(stage.post("/api/runs", agent="echo", input=1)) == (429, "tenant_quota_exceeded")
    slow.open()
    assert outcomes(stage.rest(run)) == ["task", "tenant_quota_exceeded", "task"]


def test_a_waiting_supervisor_does_not_count_against_its_max_concurrency(stage):
    stage.agent("slow", slow := Gate())
    stage.agent("boss", asks(delegate("slow")), maxConcurrency=1)
    form_team(stage, "boss", ["slow"])
    runs = [start_team(stage) for _ in range(3)]
    eventually(lambda: len(stage.calls("slow")) == 3)
    slow.open()
    assert [outcomes(stage.rest(each)) for each in runs] == [["task"]] * 3
