"""Planning mode, with scripted planners."""

import pytest

from tests.support import manifests
from tests.support.local import ADMIN
from tests.support.stage import step
from tests.support.steps import parallel, signal, value

SOUND = {"steps": [step("a", input={"said": "input.goal"})]}
UNSOUND = {"steps": [step("a", next="nowhere")]}


def plan(local, *plans, by=ADMIN):
    answers = iter(plans)
    local.agent("planner", lambda call: {"output": next(answers)})
    return local.rest(local.start_agent("planner", {"goal": "tea"}, by, plan=True))


def test_a_plan_waits_for_approval_and_its_output_is_the_runs(local):
    run = plan(local, SOUND)
    [call] = local.calls("planner")
    assert "steps" in call.body["outputSchema"]["properties"]
    assert "echo" in [each["name"] for each in call.body["agents"]]
    assert (run["requiresAction"]["kind"], local.children(run)) == ("plan_approval", [])
    local.decide(run)
    assert local.rest(run)["output"] == {"said": "tea"}
    assert local.children(run)[0]["specHash"] == run["requiresAction"]["specHash"]


def test_a_plan_may_use_every_construct_and_gets_the_signals_sent_to_its_planner(local):
    steps = [parallel("a", "paid", "v"), step("a"), signal("paid"), value("v", "input.goal")]
    run = plan(local, {"steps": steps, "output": "[steps.paid.output, steps.v.output]"})
    offered = local.calls("planner")[0].body["outputSchema"]["$defs"]["Step"]["properties"]
    assert offered.keys() >= {"parallel", "value", "wait", "ask"}
    local.signal(run, "go", 5)
    assert local.decide(run)["output"] == [5, "tea"]


def test_a_denial_cancels_the_run(local):
    assert local.decide(plan(local, SOUND), "deny")["status"] == "cancelled"
    assert local.calls("echo") == []


def test_an_unsound_plan_goes_back_with_its_faults_twice_at_most(local):
    assert plan(local, UNSOUND, "no plan", SOUND)["status"] == "requires_action"
    [result] = local.calls("planner")[1].body["toolResults"]
    assert (result["code"], "nowhere" in result["content"]) == ("invalid_plan", True)
    assert plan(local, UNSOUND, UNSOUND, UNSOUND, SOUND)["error"]["type"] == "agent_error"


@pytest.mark.parametrize(
    ("spec", "fields", "cause"),
    [
        ({"registry": "other"}, {"registryRef": "other"}, "own registry"),
        ({"allowedCallers": ["echo"]}, {}, "caller_not_allowed"),
        ({"directInvoke": False}, {}, "directInvoke"),
    ],
)
def test_a_plan_is_held_to_its_planners_registry_and_rights(local, spec, fields, cause):
    local.apply(manifests.registry("other"))
    local.agent("guarded", **spec)
    run = plan(local, *[{"steps": [step("a", "guarded")], **fields}] * 3, by=local.user("ann", "runner"))
    assert cause in run["error"]["message"]
    assert "guarded" not in [each["name"] for each in local.calls("planner")[0].body["agents"]]
