"""Planning mode over HTTP."""

from tests.support.stage import step

SOUND = {"steps": [step("a", input={"said": "input.goal"})]}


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
