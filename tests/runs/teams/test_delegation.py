"""`delegate_to` on real workers, with scripted agents."""

import threading

import pytest

from tests.support import manifests
from tests.support.agents import hang
from tests.support.stage import Gate, failing, step
from tests.support.teams import answers, asks, delegate, form_team, hand_off, outcomes, seat, start_team
from tests.support.waiting import eventually


def test_a_supervisor_is_called_again_with_its_state_and_the_results_in_call_order(stage):
    slow = Gate()
    stage.agent("slow", slow)
    stage.agent("boss", asks([delegate("slow", "first"), delegate("quick", {"n": 2})]))
    form_team(stage, "boss", ["slow", {"name": "quick", "agentRef": "echo", "description": "Repeats"}])
    run = start_team(stage)
    eventually(lambda: [each["status"] for each in stage.children(run)] == ["running", "succeeded"])
    assert stage.get(run)["status"] == "waiting"
    slow.open()
    assert outcomes(stage.rest(run)) == ["first", {"n": 2}]

    first, second = stage.calls("boss")
    [tool] = first.body["tools"]
    assert (tool["name"], tool["parameters"]["properties"]["sub_agent"]["enum"]) == ("delegate_to", ["slow", "quick"])
    assert second.input == "go"
    assert second.body["toolResults"][0] == {"id": "c0", "name": "delegate_to", "content": "first", "isError": False}
    assert first.headers["Idempotency-Key"] != second.headers["Idempotency-Key"]
    assert [(each["data"]["from"], each["data"]["to"]) for each in stage.events(run, "delegation")] == [
        ("boss", "slow"),
        ("boss", "echo"),
    ]
    [asked] = stage.calls("echo")
    assert asked.body.keys() == {"input", "run"}
    assert (asked.body["run"]["parentRunId"], asked.body["run"]["spawnDepth"]) == (run["id"], 1)


def test_parallel_calls_to_one_agent_are_separate_runs_even_with_one_id(stage):
    together = threading.Barrier(3, timeout=60)
    stage.agent("twin", lambda call: {"output": [call.input, together.wait()][0]})
    stage.agent("boss", asks([{**delegate("twin", task), "id": "same"} for task in "abc"]))
    form_team(stage, "boss", ["twin"])
    assert outcomes(stage.rest(start_team(stage))) == ["a", "b", "c"]
    assert len({call.body["run"]["id"] for call in stage.calls("twin")}) == 3


def test_a_sub_run_that_fails_is_a_result_with_its_failure_type(stage):
    stage.agent("broken", failing("tool_error", "The ledger is locked."))
    stage.agent("stuck", hang, timeoutSeconds=1)
    stage.agent("boss", asks([delegate("broken"), delegate("stuck"), delegate("echo")]))
    form_team(stage, "boss", ["broken", "stuck", "echo"])
    run = stage.rest(start_team(stage))
    assert outcomes(run) == ["tool_error", "timeout", "task"]
    assert "The ledger is locked." in run["output"][0]["content"]
    assert not stage.events(run, "route_error")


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
def test_a_refused_call_is_a_result_and_an_event_and_the_others_run(stage, call, code, advice):
    stage.agent("other")
    stage.agent("boss", asks([call, delegate("echo")]))
    form_team(stage, {"agentRef": "boss", "delegateTo": ["echo"], "transferTo": ["other"]}, ["echo", "other"])
    run = stage.rest(start_team(stage))
    assert outcomes(run) == [code, "task"]
    assert advice in run["output"][0]["content"]
    assert [(each["data"]["from"], each["data"]["code"]) for each in stage.events(run, "route_error")] == [
        ("boss", code)
    ]
    assert len(stage.children(run)) == 1


def test_an_agent_in_no_team_has_no_tools(stage):
    assert outcomes(stage.answer_of(asks(delegate("echo")))) == ["unknown_tool"]
    assert "tools" not in stage.calls("solo")[0].body


def test_a_tool_policy_can_take_delegation_away(stage):
    stage.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"deny": ["delegate_to"]}})
    form_team(stage, "boss", ["echo"])
    assert outcomes(stage.rest(start_team(stage))) == ["unknown_tool"]
    assert "tools" not in stage.calls("boss")[0].body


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
def test_access_is_checked_against_todays_resources(stage, change, code):
    boss = Gate(asks(delegate("echo")))
    stage.agent("boss", boss)
    form_team(stage, "boss", ["echo"])
    run = start_team(stage)
    stage.calls("boss", 1)
    stage.apply(manifests.registry("elsewhere"), change)
    boss.open()
    assert outcomes(stage.rest(run)) == [code]
    assert not stage.calls("echo")


def test_a_delegation_back_up_the_chain_is_a_cycle(stage):
    stage.agent("boss", asks(delegate("aide")))
    stage.agent("aide", asks([delegate("boss"), delegate("aide")]))
    form_team(stage, "boss", [seat("aide", delegateTo=["boss", "aide"])])
    run = stage.rest(start_team(stage))
    assert outcomes(stage.children(run)[0]) == ["cycle_detected"] * 2


def test_a_member_that_supervises_a_team_works_under_its_own(stage):
    stage.agent("boss", asks(delegate("lead")))
    stage.agent("lead", asks([delegate("echo"), delegate("peer")]))
    stage.agent("peer")
    form_team(stage, "boss", [seat("lead", delegateTo=["peer"]), "peer"])
    form_team(stage, "lead", ["echo"], name="inner")
    assert outcomes(stage.children(stage.rest(start_team(stage)))[0]) == ["task", "unknown_target"]


def test_teams_and_workflows_nest_both_ways(stage):
    needs_n = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    stage.workflow([step("double", input={"n": "input.n * 2"})], name="doubling", inputSchema=needs_n)
    stage.agent("boss", asks([delegate("double", {"n": 2}), delegate("double", "two")]))
    form_team(stage, "boss", [{"name": "double", "workflowRef": "doubling"}])
    run = stage.run([step("ask", "boss")])
    assert outcomes(run) == [{"n": 4}, "invalid_arguments"]
    assert [(each["kind"], each["spawnDepth"]) for each in stage.children(run)] == [
        ("agent", 1),
        ("workflow", 2),
        ("agent", 3),
    ]
    assert (
        '"required":["n"]' in stage.calls("boss")[0].body["tools"][0]["parameters"]["properties"]["task"]["description"]
    )


def test_a_workflow_is_no_way_round_an_allowlist(stage):
    stage.agent("vault", allowedCallers=["echo"])
    stage.workflow([step("open", "vault")])
    stage.agent("boss", asks(delegate("flow", {})))
    form_team(stage, "boss", [{"name": "flow", "workflowRef": "flow"}])
    [result] = stage.rest(start_team(stage))["output"]
    assert result["isError"]
    assert "caller_not_allowed" in str(result)
    assert not stage.calls("vault")


def test_cancelling_a_supervisor_stops_its_delegations(stage):
    stage.agent("stuck", hang)
    stage.agent("boss", asks([delegate("stuck")] * 2))
    form_team(stage, "boss", ["stuck"])
    run = start_team(stage)
    stage.calls("stuck", 2)
    stage.cancel(run)
    assert [each["status"] for each in stage.children(run)] == ["cancelled"] * 2
    eventually(lambda: all(call.aborted for call in stage.calls("stuck")))


def test_a_cancelled_delegation_is_a_result_for_its_supervisor(stage):
    stage.agent("stuck", hang)
    stage.agent("boss", asks(delegate("stuck")))
    form_team(stage, "boss", ["stuck"])
    run = start_team(stage)
    stage.cancel(stage.calls("stuck", 1)[0].body["run"])
    assert outcomes(stage.rest(run)) == ["cancelled"]


def test_results_past_the_limit_of_a_call_are_left_out(stage):
    def boss(call):
        results = call.body.get("toolResults")
        return {"output": [each.get("code") for each in results]} if results else asks([delegate("wordy")] * 5)(call)

    stage.agent("wordy", answers("x" * 4_000_000))
    stage.agent("boss", boss)
    form_team(stage, "boss", ["wordy"], spawnBudget={"maxFanOut": 5})
    assert stage.rest(start_team(stage))["output"] == [None, None, None, None, "tool_error"]
