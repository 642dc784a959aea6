"""Approvals of tool calls over HTTP."""

from tests.support.stage import refusal
from tests.support.teams import asks, delegate, form_team, outcomes, seat, start_team
from tests.support.waiting import eventually

ASKING = {"toolPolicy": {"requireApproval": ["delegate_to", "handoff_to"]}}


def test_parallel_sub_runs_that_ask_are_each_decided_on_their_own(stage):
    stage.agent("boss", asks([delegate("aide"), delegate("aide")]))
    by_owner = {"toolPolicy": {"requireApproval": [{"tool": "delegate_to", "by": "owner"}]}}
    stage.agent("aide", asks(delegate("echo")), runtime=by_owner)
    form_team(stage, "boss", [seat("aide", delegateTo=["echo"]), "echo"])
    ann, bob = stage.client("ann", "runner"), stage.client("bob", "runner")
    run = start_team(stage, api=ann)
    eventually(lambda: len(ann.get("/api/approvals").json()["results"]) == 2)
    first, second = stage.children(run)
    assert stage.decide(first, api=bob).status_code == 404
    stage.decide(first, "deny", ann)
    assert outcomes(stage.rest(first)) == ["cancelled"]
    assert stage.get(second)["status"] == "requires_action"
    stage.decide(second, "approve", ann)
    assert outcomes(stage.rest(second)) == ["task"]
    assert stage.rest(run)["status"] == "succeeded"


def test_a_tool_takes_an_editor_by_default_and_the_agent_hears_why_it_was_denied(stage):
    stage.agent("boss", asks(delegate("echo")), runtime=ASKING)
    form_team(stage, "boss", ["echo"])
    ann = stage.client("ann", "runner")
    run = stage.rest(start_team(stage, api=ann))
    assert refusal(stage.decide(run, api=ann)) == (403, "forbidden")
    stage.decide(run, "deny", reason="No receipt")
    assert "No receipt" in stage.rest(run)["output"][0]["content"]
