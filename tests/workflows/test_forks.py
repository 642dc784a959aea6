import pytest

from tests.support.stage import accepted, failing, fan, refusal, step

STEPS = [
    step("a", next="fan"),
    fan(over="steps.a.output.items", join="z"),
    step("body"),
    step("z", "last", input={"all": "steps.fan.output"}),
]


def fork(stage, run, from_step, **body):
    return stage.api.post(f"/api/runs/{run['id']}/fork", json={"fromStep": from_step, **body})


@pytest.fixture
def failed(stage):
    stage.agent("last", failing())
    run = stage.run(STEPS, {"items": [1, 2]})
    stage.agent("last")
    return run


def test_a_fork_reuses_what_came_before_its_step_and_links_to_its_source(stage, failed):
    forked = stage.rest(accepted(fork(stage, failed, "z")))
    assert (forked["output"], forked["forkedFromRunId"]) == ({"all": [1, 2]}, failed["id"])
    again = stage.rest(accepted(fork(stage, forked, "z")))
    assert (again["output"], stage.steps(again), len(stage.calls("echo"))) == ({"all": [1, 2]}, ["z"], 3)
    assert stage.get(failed) == failed


def test_a_body_stands_for_its_map(stage, failed):
    assert stage.steps(stage.rest(accepted(fork(stage, failed, "body")))) == ["body", "body", "z"]


def test_a_fork_takes_the_pinned_spec_unless_it_asks_for_todays(stage, failed):
    stage.workflow([*STEPS[:3], step("z", "last", input={"count": "size(steps.fan.output)"})])
    assert stage.rest(accepted(fork(stage, failed, "z")))["output"] == {"all": [1, 2]}
    assert stage.rest(accepted(fork(stage, failed, "z", latest=True)))["output"] == {"count": 2}


def test_reused_outputs_must_fit_todays_schemas(stage, failed):
    stage.workflow([*STEPS[:2], step("body", outputSchema={"type": "string"}), STEPS[3]])
    details = fork(stage, failed, "z", latest=True).json()["error"]["details"]
    assert [each["path"] for each in details] == ["steps.fan.output[0]", "steps.fan.output[1]"]


def test_a_fork_asks_for_approval_again(stage):
    run = stage.run([step("a", next="pay"), step("pay", approval=True)])
    stage.decide(run)
    assert stage.rest(accepted(fork(stage, stage.rest(run), "pay")))["status"] == "requires_action"


def test_only_a_workflow_forks_and_only_from_a_step_that_it_came_to(stage, failed):
    assert "it came to a, fan, z" in fork(stage, failed, "nowhere").json()["error"]["message"]
    assert refusal(fork(stage, stage.children(failed)[0], "a")) == (422, "not_a_workflow")
