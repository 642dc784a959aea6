"""`delegate_to`, with scripted agents."""

import pytest

from tests.support import manifests
from tests.support.local import held
from tests.support.stage import failing, step
from tests.support.teams import answers, asks, delegate, form_team, hand_off, outcomes, seat


def test_a_supervisor_is_called_again_with_its_state_and_the_results_in_call_order(local):
    local.agent("slow", held)
    local.agent("boss", asks([delegate("slow", "first"), delegate("quick", {"n": 2})]))
    form_team(local, "boss", ["slow", {"name": "quick", "agentRef": "echo", "description": "Repeats"}])
    run = local.start_team()
    assert [each["status"] for each in local.children(run)] == ["running", "succeeded"]
    assert local.get(run)["status"] == "waiting"
    local.release("slow")
    assert outcomes(local.rest(run)) == ["first", {"n": 2}]

    first, second = local.calls("boss")
    [tool] = first.body["tools"]
    assert (tool["name"], tool["parameters"]["properties"]["sub_agent"]["enum"]) == ("delegate_to", ["slow", "quick"])
    assert second.input == "go"
    assert second.body["toolResults"][0] == {"id": "c0", "name": "delegate_to", "content": "first", "isError": False}
    assert first.key != second.key
    assert [(each["data"]["from"], each["data"]["to"]) for each in local.events(run, "delegation")] == [
        ("boss", "slow"),
        ("boss", "echo"),
    ]
    [asked] = local.calls("echo")
    assert asked.body.keys() == {"input", "run"}
    assert (asked.body["run"]["parentRunId"], asked.body["run"]["spawnDepth"]) == (run["id"], 1)


def test_parallel_calls_to_one_agent_are_separate_runs_even_with_one_id(local):
    local.agent("twin", held)
    local.agent("boss", asks([{**delegate("twin", task), "id": "same"} for task in "abc"]))
    form_team(local, "boss", ["twin"])
    run = local.start_team()
    assert len(local.in_flight("twin")) == 3
    local.release("twin")
    assert outcomes(local.rest(run)) == ["a", "b", "c"]
    assert len({call.body["run"]["id"] for call in local.calls("twin")}) == 3


def test_a_sub_run_that_fails_is_a_result_with_its_failure_type(local):
    local.agent("broken", failing("tool_error", "The ledger is locked."))
    local.agent("stuck", held, timeoutSeconds=1)
    local.agent("boss", asks([delegate("broken"), delegate("stuck"), delegate("echo")]))
    form_team(local, "boss", ["broken", "stuck", "echo"])
    run = local.rest(local.start_team())
    assert outcomes(run) == ["tool_error", "timeout", "task"]
    assert "The ledger is locked." in run["output"][0]["content"]
    assert not local.events(run, "route_error")


@pytest.mark.parametrize(
    ("call", "code", "advice"),
    [
        (delegate({"name": "echo"}), "invalid_arguments", "The valid names are: echo."),
        (delegate("Echo"), "unknown_target", "The valid names are: echo."),
        (delegate("other"), "target_not_allowed", "The valid names are: echo."),
        (delegate("echo", None), "invalid_arguments", "task"),
        ({"name": "delegate_to", "arguments": '{"sub_agent": "echo", '}, "invalid_arguments", "JSON object"),
        ({"name": "delegate_to", "arguments": ["echo"]}, "invalid_arguments", "JSON object"),
        ({"name": "search", "arguments": {}, "server": "crm"}, "unknown_tool", "'search'"),
        (hand_off("other"), "handoff_not_available", "Answer yourself."),
    ],
)
def test_a_refused_call_is_a_result_and_an_event_and_the_others_run(local, call, code, advice):
    local.agent("other")
    local.agent("boss", asks([call, delegate("echo")]))
    form_team(local, {"agentRef": "boss", "delegateTo": ["echo"], "transferTo": ["other"]}, ["echo", "other"])
    run = local.rest(local.start_team())
    assert outcomes(run) == [code, "task"]
    assert advice in run["output"][0]["content"]
    assert [(each["data"]["from"], each["data"]["code"]) for each in local.events(run, "route_error")] == [
        ("boss", code)
    ]
    assert len(local.children(run)) == 1


def test_an_agent_in_no_team_has_no_tools(local):
    assert outcomes(local.answer_of(asks(delegate("echo")))) == ["unknown_tool"]
    assert "tools" not in local.calls("solo")[0].body


def test_a_tool_policy_can_take_delegation_away(local):
    local.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"deny": ["delegate_to"]}})
    form_team(local, "boss", ["echo"])
    assert outcomes(local.rest(local.start_team())) == ["unknown_tool"]
    assert "tools" not in local.calls("boss")[0].body


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (manifests.agent("echo", registry="elsewhere"), "cross_registry_denied"),
        (manifests.agent("echo", allowedCallers=["someone"]), "caller_not_allowed"),
        (manifests.registry(rolePolicy=[{"from": "worker", "to": ["reviewer"]}]), "role_denied"),
        (manifests.team("crew", {"agentRef": "boss", "delegateTo": []}, ["echo"]), "target_not_allowed"),
        (manifests.team("crew", "boss", [{"name": "renamed", "agentRef": "echo"}]), "unknown_target"),
    ],
)
def test_access_is_checked_against_todays_resources(local, change, code):
    local.agent("boss", held)
    form_team(local, "boss", ["echo"])
    run = local.start_team()
    local.apply(manifests.registry("elsewhere"), change)
    local.release("boss", asks(delegate("echo")))
    assert outcomes(local.rest(run)) == [code]
    assert not local.calls("echo")


def test_a_delegation_back_up_the_chain_is_a_cycle(local):
    local.agent("boss", asks(delegate("aide")))
    local.agent("aide", asks([delegate("boss"), delegate("aide")]))
    form_team(local, "boss", [seat("aide", delegateTo=["boss", "aide"])])
    run = local.rest(local.start_team())
    assert outcomes(local.children(run)[0]) == ["cycle_detected"] * 2


def test_a_member_that_supervises_a_team_works_under_its_own(local):
    local.agent("boss", asks(delegate("lead")))
    local.agent("lead", asks([delegate("echo"), delegate("peer")]))
    local.agent("peer")
    form_team(local, "boss", [seat("lead", delegateTo=["peer"]), "peer"])
    form_team(local, "lead", ["echo"], name="inner")
    assert outcomes(local.children(local.rest(local.start_team()))[0]) == ["task", "unknown_target"]


def test_teams_and_workflows_nest_both_ways(local):
    needs_n = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    local.workflow([step("double", input={"n": "input.n * 2"})], name="doubling", inputSchema=needs_n)
    local.agent("boss", asks([delegate("double", {"n": 2}), delegate("double", "two")]))
    form_team(local, "boss", [{"name": "double", "workflowRef": "doubling"}])
    run = local.run([step("ask", "boss")])
    assert outcomes(run) == [{"n": 4}, "invalid_arguments"]
    assert [(each["kind"], each["spawnDepth"]) for each in local.children(run)] == [
        ("agent", 1),
        ("workflow", 2),
        ("agent", 3),
    ]
    assert (
        '"required":["n"]' in local.calls("boss")[0].body["tools"][0]["parameters"]["properties"]["task"]["description"]
    )


def test_a_workflow_is_no_way_round_an_allowlist(local):
    local.agent("vault", allowedCallers=["echo"])
    local.workflow([step("open", "vault")])
    local.agent("boss", asks(delegate("flow", {})))
    form_team(local, "boss", [{"name": "flow", "workflowRef": "flow"}])
    [result] = local.rest(local.start_team())["output"]
    assert result["isError"]
    assert "caller_not_allowed" in str(result)
    assert not local.calls("vault")


def test_cancelling_a_supervisor_stops_its_delegations(local):
    local.agent("stuck", held)
    local.agent("boss", asks([delegate("stuck")] * 2))
    form_team(local, "boss", ["stuck"])
    run = local.start_team()
    local.cancel(run)
    assert [each["status"] for each in local.children(run)] == ["cancelled"] * 2
    assert (len(local.calls("stuck")), local.in_flight("stuck")) == (2, [])


def test_a_cancelled_delegation_is_a_result_for_its_supervisor(local):
    local.agent("stuck", held)
    local.agent("boss", asks(delegate("stuck")))
    form_team(local, "boss", ["stuck"])
    run = local.start_team()
    local.cancel(local.calls("stuck")[0].body["run"])
    assert outcomes(local.rest(run)) == ["cancelled"]


def test_results_past_the_limit_of_a_call_are_left_out(local):
    def boss(call):
        results = call.body.get("toolResults")
        return {"output": [each.get("code") for each in results]} if results else asks([delegate("wordy")] * 5)(call)

    local.agent("wordy", answers("x" * 4_000_000))
    local.agent("boss", boss)
    form_team(local, "boss", ["wordy"], spawnBudget={"maxFanOut": 5})
    assert local.rest(local.start_team())["output"] == [None, None, None, None, "tool_error"]
