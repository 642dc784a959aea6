"""Budgets, caps and quotas of teams."""

from tests.support import manifests
from tests.support.local import held, refused
from tests.support.stage import failing, step
from tests.support.teams import asks, delegate, form_team, outcomes, seat

ECHO = delegate("echo")


def spending(tokens, handler):
    return lambda call: {**handler(call), "usage": {"inputTokens": tokens, "outputTokens": 1}}


def tenant(local, **quota):
    local.apply(manifests.manifest("Tenant", local.namespace, None, {"namespaces": [local.namespace], "quota": quota}))


def test_calls_past_the_fan_out_are_refused_and_the_next_turn_starts_afresh(local):
    local.agent("boss", asks([delegate("nobody"), ECHO, ECHO, ECHO], [ECHO, ECHO]))
    form_team(local, "boss", ["echo"], spawnBudget={"maxFanOut": 2})
    assert outcomes(local.rest(local.start_team())) == [
        "unknown_target",
        "task",
        "task",
        "fan_out_exceeded",
        "task",
        "task",
    ]


def test_the_depth_is_bounded(local):
    local.agent("boss", asks(delegate("aide")))
    local.agent("aide", asks(ECHO))
    form_team(local, "boss", [seat("aide", delegateTo=["echo"]), "echo"], spawnBudget={"maxSpawnDepth": 1})
    [aide] = local.children(local.rest(local.start_team()))
    assert outcomes(aide) == ["spawn_depth_exceeded"]


def test_the_total_counts_every_sub_run_of_the_tree_whether_it_failed_or_not(local):
    local.agent("broken", failing())
    local.agent("boss", asks(delegate("broken"), delegate("lead"), ECHO))
    local.agent("lead", asks([ECHO, ECHO]))
    form_team(local, "boss", ["broken", "lead", "echo"], spawnBudget={"maxTotalSpawns": 3})
    form_team(local, "lead", ["echo"], name="roomy", spawnBudget={"maxTotalSpawns": 100})
    run = local.rest(local.start_team())
    _, lead, _ = local.children(run)
    assert (outcomes(lead), outcomes(run)[-1]) == (["task", "total_spawns_exceeded"], "total_spawns_exceeded")


def test_a_workflows_budget_holds_the_team_of_its_node(local):
    local.agent("boss", asks([ECHO, ECHO]))
    form_team(local, "boss", ["echo"])
    assert outcomes(local.run([step("ask", "boss")], budget={"maxTotalSpawns": 2})) == ["task", "total_spawns_exceeded"]


def test_only_delegations_that_succeed_count_against_the_cap(local):
    local.agent("broken", failing())
    local.agent("boss", asks([delegate("broken"), delegate("broken"), ECHO], delegate("nobody"), [ECHO, ECHO], ECHO))
    form_team(local, "boss", ["broken", "echo"], routing={"maxDelegations": 2})
    failed, capped = "tool_error", "delegation_cap_exceeded"
    assert outcomes(local.rest(local.start_team())) == [
        failed,
        failed,
        capped,
        "unknown_target",
        "task",
        "task",
        capped,
    ]


def test_delegations_that_are_cancelled_with_their_caller_give_their_places_back(local):
    local.agent("stuck", held)
    local.agent("aide", asks(delegate("stuck")))
    local.agent("boss", asks(delegate("aide"), [ECHO] * 3))
    form_team(local, "boss", [seat("aide", delegateTo=["stuck"]), "stuck", "echo"], routing={"maxDelegations": 2})
    run = local.start_team()
    local.cancel({"id": local.calls("stuck")[0].body["run"]["parentRunId"]})
    local.release("stuck")
    assert outcomes(local.rest(run)) == ["cancelled", "task", "task", "delegation_cap_exceeded"]


def test_a_run_past_max_turns_fails(local):
    local.agent("boss", asks(*[ECHO] * 5), maxTurns=3)
    form_team(local, "boss", ["echo"])
    assert local.rest(local.start_team())["error"]["type"] == "budget_exceeded"
    assert len(local.calls("boss")) == 3


def test_a_tenants_spawn_quota_stands_above_a_teams_budget(local):
    tenant(local, maxSpawnsPerRun=1)
    local.agent("boss", asks([ECHO, ECHO]))
    form_team(local, "boss", ["echo"])
    assert outcomes(local.rest(local.start_team())) == ["task", "tenant_quota_exceeded"]


def test_a_tenant_at_its_active_runs_is_denied_spawns_and_new_roots(local):
    tenant(local, maxActiveRuns=2)
    local.agent("slow", held)
    local.agent("boss", asks([delegate("slow"), ECHO], ECHO))
    form_team(local, "boss", ["slow", "echo"])
    run = local.start_team()
    assert refused(local.start_agent, "echo", 1) == (429, "tenant_quota_exceeded")
    local.release("slow")
    assert outcomes(local.rest(run)) == ["task", "tenant_quota_exceeded", "task"]


def test_usage_rolls_up_to_the_root(local):
    local.agent("leaf", spending(100, asks()))
    local.agent("aide", spending(10, asks(delegate("leaf"))))
    local.agent("boss", spending(1, asks(delegate("aide"))))
    form_team(local, "boss", [seat("aide", delegateTo=["leaf"]), "leaf"])
    run = local.rest(local.start_team())
    assert [each["usage"]["inputTokens"] for each in (run, *local.children(run))] == [122, 120, 100]


def test_once_max_tokens_is_spent_an_agent_may_answer_but_not_go_on(local):
    local.agent("costly", spending(100, asks()))
    form_team(local, "boss", ["costly", "echo"], spawnBudget={"maxTokens": 100})
    local.agent("boss", asks(delegate("costly"), ECHO))
    assert outcomes(local.rest(local.start_team())) == [[], "budget_exceeded"]
    local.agent("boss", asks(delegate("costly"), ECHO, ECHO))
    assert local.rest(local.start_team())["error"]["type"] == "budget_exceeded"
    assert not local.calls("echo")


def test_a_waiting_supervisor_does_not_count_against_its_max_concurrency(local):
    local.agent("slow", held)
    local.agent("boss", asks(delegate("slow")), maxConcurrency=1)
    form_team(local, "boss", ["slow"])
    runs = [local.start_team() for _ in range(3)]
    assert len(local.calls("slow")) == 3
    local.release("slow")
    assert [outcomes(local.rest(each)) for each in runs] == [["task"]] * 3
