"""Planning mode, with scripted planners."""

import pytest

from tests.support import manifests
from tests.support.stage import step

SOUND = {"steps": [step("a", input={"said": "input.goal"})]}
UNSOUND = {"steps": [step("a", next="nowhere")]}


def plan(stage, *plans, api=None):
    answers = iter(plans)
    stage.agent("planner", lambda call: {"output": next(answers)})
    return stage.rest(stage.start_agent("planner", {"goal": "tea"}, api, plan=True))


def test_a_plan_waits_for_approval_and_its_output_is_the_runs(stage):
    run = plan(stage, SOUND)
    [call] = stage.calls("planner")
    assert call.body["outputSchema"] == stage.api.get("/api/workflows/spec-schema").json()
    assert "echo" in [each["name"] for each in call.body["agents"]]
    assert (run["requiresAction"]["kind"], stage.children(run)) == ("plan_approval", [])
    stage.decide(run)
    assert stage.rest(run)["output"] == {"said": "tea"}
    assert stage.children(run)[0]["specHash"] == run["requiresAction"]["specHash"]


def test_a_denial_cancels_the_run(stage):
    assert stage.decide(plan(stage, SOUND), "deny").json()["status"] == "cancelled"
    assert stage.calls("echo") == []


def test_an_unsound_plan_goes_back_with_its_faults_twice_at_most(stage):
    assert plan(stage, UNSOUND, "no plan", SOUND)["status"] == "requires_action"
    [result] = stage.calls("planner")[1].body["toolResults"]
    assert (result["code"], "nowhere" in result["content"]) == ("invalid_plan", True)
    assert plan(stage, UNSOUND, UNSOUND, UNSOUND, SOUND)["error"]["type"] == "agent_error"


@pytest.mark.parametrize(
    ("spec", "fields", "cause"),
    [
        ({"registry": "other"}, {"registryRef": "other"}, "own registry"),
        ({"allowedCallers": ["echo"]}, {}, "caller_not_allowed"),
        ({"directInvoke": False}, {}, "directInvoke"),
    ],
)
def test_a_plan_is_held_to_its_planners_registry_and_rights(stage, spec, fields, cause):
    stage.apply(manifests.registry("other"))
    stage.agent("guarded", **spec)
    run = plan(stage, *[{"steps": [step("a", "guarded")], **fields}] * 3, api=stage.client("ann", "runner"))
    assert cause in run["error"]["message"]
    assert "guarded" not in [each["name"] for each in stage.calls("planner")[0].body["agents"]]
