"""Forks over HTTP, from rows in PostgreSQL."""

import pytest

from tests.support.stage import accepted, failing, fan, refusal, step
from tests.support.teams import asks, delegate, form_team
from tests.support.waiting import eventually

STEPS = [
    step("a", next="fan"),
    fan(over="steps.a.output.items", join="z"),
    step("body"),
    step("z", "last", input={"all": "steps.fan.output"}),
]


def fork(stage, run, from_step, api=None, **body):
    return (api or stage.api).post(f"/api/runs/{run['id']}/fork", json={"fromStep": from_step, **body})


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
    assert stage.get(failed) == {**failed, "forkRunIds": [forked["id"]]}


def test_a_fork_takes_the_pinned_spec_unless_it_asks_for_todays(stage, failed):
    stage.workflow([*STEPS[:3], step("z", "last", input={"count": "size(steps.fan.output)"})])
    assert stage.rest(accepted(fork(stage, failed, "z")))["output"] == {"all": [1, 2]}
    assert stage.rest(accepted(fork(stage, failed, "z", latest=True)))["output"] == {"count": 2}


def test_reused_outputs_must_fit_todays_schemas(stage, failed):
    stage.workflow([*STEPS[:2], step("body", outputSchema={"type": "string"}), STEPS[3]])
    details = fork(stage, failed, "z", latest=True).json()["error"]["details"]
    assert [each["path"] for each in details] == ["steps.fan.output[0]", "steps.fan.output[1]"]


@pytest.fixture
def runner(stage):
    stage.agent("payer", directInvoke=False)
    return stage.client("ron", "runner")


def approved(stage, run):
    """The run at its end, with all that it asks for approved."""

    def finished():
        for each in (stage.get(run), *stage.children(run)):
            if each["requiresAction"]:
                stage.decide(each)
        return stage.get(run)["finishedAt"]

    eventually(finished)
    return stage.get(run)


def asked(stage, response):
    return (stage.rest(accepted(response))["requiresAction"] or {}).get("step")


PAY = step("pay", "payer", input={"euros": 900})


def test_one_approval_buys_one_payment_however_a_run_is_forked(stage, runner):
    stage.workflow([step("audit", approval={"by": "editor"}, next="pay"), PAY])
    run = approved(stage, stage.start(api=runner))
    first = stage.rest(accepted(fork(stage, run, "pay", runner)))
    shown = {key: first["requiresAction"][key] for key in ("step", "by", "fromStep", "input")}
    assert shown == {"step": "audit", "by": "editor", "fromStep": "pay", "input": {"euros": 900}}
    second = stage.rest(accepted(fork(stage, first, "pay", runner, latest=True)))
    assert (stage.decide(second, api=runner).status_code, len(stage.calls("payer"))) == (403, 1)

    stage.decide(first, "deny"), stage.decide(second)
    assert [stage.rest(each)["status"] for each in (first, second)] == ["cancelled", "succeeded"]
    assert (asked(stage, fork(stage, second, "pay", runner)), len(stage.calls("payer"))) == ("audit", 2)


def test_a_gate_inside_a_nested_workflow_or_on_a_tool_is_asked_again(stage, runner):
    stage.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"requireApproval": ["delegate_to"]}})
    form_team(stage, "boss", ["echo"])
    stage.workflow([step("audit", approval=True)], name="checks")
    stage.workflow([{"name": "a", "workflowRef": "checks", "next": "b"}, step("b", "boss", next="pay"), PAY])
    forked = fork(stage, approved(stage, stage.start(api=runner)), "pay", runner)
    assert asked(stage, forked) == "audit"
    stage.decide(accepted(forked))
    assert asked(stage, forked) == "b"


def test_a_fork_is_refused_what_a_fresh_start_cannot_reach(stage, runner):
    stage.workflow([PAY])
    run = stage.rest(stage.start(api=runner))
    stage.workflow([step("pay")])
    assert refusal(fork(stage, run, "pay", runner)) == (403, "direct_invoke_denied")
    stage.api.delete(f"/api/namespaces/{stage.namespace}/workflows/flow")
    assert (refusal(fork(stage, run, "pay")), len(stage.calls("payer"))) == ((404, "not_found"), 1)
