"""Budgets, caps and quotas."""

from tests.support import manifests
from tests.support.stage import Gate, failing, refusal, step
from tests.support.teams import asks, delegate, form_team, outcomes, seat, start_team
from tests.support.waiting import eventually

ECHO = delegate("echo")


def spending(tokens, handler):
    return lambda call: {**handler(call), "usage": {"inputTokens": tokens, "outputTokens": 1}}


def tenant(stage, **quota):
    stage.platform.apply(
        manifests.manifest("Tenant", stage.namespace, None, {"namespaces": [stage.namespace], "quota": quota})
    )


def test_calls_past_the_fan_out_are_refused_and_the_next_turn_starts_afresh(stage):
    stage.agent("boss", asks([delegate("nobody"), ECHO, ECHO, ECHO], [ECHO, ECHO]))
    form_team(stage, "boss", ["echo"], spawnBudget={"maxFanOut": 2})
    assert outcomes(stage.rest(start_team(stage))) == [
        "unknown_target",
        "task",
        "task",
        "fan_out_exceeded",
        "task",
        "task",
    ]


def test_the_depth_is_bounded(stage):
    stage.agent("boss", asks(delegate("aide")))
    stage.agent("aide", asks(ECHO))
    form_team(stage, "boss", [seat("aide", delegateTo=["echo"]), "echo"], spawnBudget={"maxSpawnDepth": 1})
    [aide] = stage.children(stage.rest(start_team(stage)))
    assert outcomes(aide) == ["spawn_depth_exceeded"]


def test_the_total_counts_every_sub_run_of_the_tree_whether_it_failed_or_not(stage):
    stage.agent("broken", failing())
    stage.agent("boss", asks(delegate("broken"), delegate("lead"), ECHO))
    stage.agent("lead", asks([ECHO, ECHO]))
    form_team(stage, "boss", ["broken", "lead", "echo"], spawnBudget={"maxTotalSpawns": 3})
    form_team(stage, "lead", ["echo"], name="roomy", spawnBudget={"maxTotalSpawns": 100})
    run = stage.rest(start_team(stage))
    _, lead, _ = stage.children(run)
    assert (outcomes(lead), outcomes(run)[-1]) == (["task", "total_spawns_exceeded"], "total_spawns_exceeded")


def test_a_workflows_budget_holds_the_team_of_its_node(stage):
    stage.agent("boss", asks([ECHO, ECHO]))
    form_team(stage, "boss", ["echo"])
    assert outcomes(stage.run([step("ask", "boss")], budget={"maxTotalSpawns": 2})) == ["task", "total_spawns_exceeded"]


def test_only_delegations_that_succeed_count_against_the_cap(stage):
    stage.agent("broken", failing())
    stage.agent("boss", asks([delegate("broken"), delegate("broken"), ECHO], delegate("nobody"), [ECHO, ECHO], ECHO))
    form_team(stage, "boss", ["broken", "echo"], routing={"maxDelegations": 2})
    failed, capped = "tool_error", "delegation_cap_exceeded"
    assert outcomes(stage.rest(start_team(stage))) == [failed, failed, capped, "unknown_target", "task", "task", capped]


def test_delegations_that_are_cancelled_with_their_caller_give_their_places_back(stage):
    stage.agent("stuck", stuck := Gate())
    stage.agent("aide", asks(delegate("stuck")))
    stage.agent("boss", asks(delegate("aide"), [ECHO] * 3))
    form_team(stage, "boss", [seat("aide", delegateTo=["stuck"]), "stuck", "echo"], routing={"maxDelegations": 2})
    run = start_team(stage)
    stage.cancel({"id": stage.calls("stuck", 1)[0].body["run"]["parentRunId"]})
    stuck.open()
    assert outcomes(stage.rest(run)) == ["cancelled", "task", "task", "delegation_cap_exceeded"]


def test_a_run_past_max_turns_fails(stage):
    stage.agent("boss", asks(*[ECHO] * 5), maxTurns=3)
    form_team(stage, "boss", ["echo"])
    assert stage.rest(start_team(stage))["error"]["type"] == "budget_exceeded"
    assert len(stage.calls("boss")) == 3


def test_a_tenants_spawn_quota_stands_above_a_teams_budget(stage):
    tenant(stage, maxSpawnsPerRun=1)
    stage.agent("boss", asks([ECHO, ECHO]))
    form_team(stage, "boss", ["echo"])
    assert outcomes(stage.rest(start_team(stage))) == ["task", "tenant_quota_exceeded"]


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


def test_usage_rolls_up_to_the_root(stage):
    stage.agent("leaf", spending(100, asks()))
    stage.agent("aide", spending(10, asks(delegate("leaf"))))
    stage.agent("boss", spending(1, asks(delegate("aide"))))
    form_team(stage, "boss", [seat("aide", delegateTo=["leaf"]), "leaf"])
    run = stage.rest(start_team(stage))
    assert [each["usage"]["inputTokens"] for each in (run, *stage.children(run))] == [122, 120, 100]


def test_once_max_tokens_is_spent_an_agent_may_answer_but_not_go_on(stage):
    stage.agent("costly", spending(100, asks()))
    form_team(stage, "boss", ["costly", "echo"], spawnBudget={"maxTokens": 100})
    stage.agent("boss", asks(delegate("costly"), ECHO))
    assert outcomes(stage.rest(start_team(stage))) == [[], "budget_exceeded"]
    stage.agent("boss", asks(delegate("costly"), ECHO, ECHO))
    assert stage.rest(start_team(stage))["error"]["type"] == "budget_exceeded"
    assert not stage.calls("echo")


def test_a_waiting_supervisor_does_not_count_against_its_max_concurrency(stage):
    stage.agent("slow", slow := Gate())
    stage.agent("boss", asks(delegate("slow")), maxConcurrency=1)
    form_team(stage, "boss", ["slow"])
    runs = [start_team(stage) for _ in range(3)]
    eventually(lambda: len(stage.calls("slow")) == 3)
    slow.open()
    assert [outcomes(stage.rest(each)) for each in runs] == [["task"]] * 3
