"""`delegate_to` on real workers: concurrent calls, aborts, and a catalog that changes under a run."""

import threading

import pytest

from tests.support import manifests
from tests.support.agents import hang
from tests.support.stage import Gate, step
from tests.support.teams import asks, delegate, form_team, outcomes, start_team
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


def test_cancelling_a_supervisor_stops_its_delegations(stage):
    stage.agent("stuck", hang)
    stage.agent("boss", asks([delegate("stuck")] * 2))
    form_team(stage, "boss", ["stuck"])
    run = start_team(stage)
    stage.calls("stuck", 2)
    stage.cancel(run)
    assert [each["status"] for each in stage.children(run)] == ["cancelled"] * 2
    eventually(lambda: all(call.aborted for call in stage.calls("stuck")))
