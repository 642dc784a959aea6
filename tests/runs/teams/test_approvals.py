"""`toolPolicy.requireApproval`."""

from tests.support.stage import refusal
from tests.support.teams import Talk, asks, delegate, form_team, hand_off, outcomes, seat, start_team
from tests.support.waiting import eventually

ASKING = {"toolPolicy": {"requireApproval": ["delegate_to", "handoff_to"]}}


def test_each_call_is_decided_on_its_own_and_none_starts_before_all_are(stage):
    stage.agent("boss", asks([delegate("echo", "a"), delegate("echo", "b")]), runtime=ASKING)
    form_team(stage, "boss", ["echo"])
    run = stage.rest(start_team(stage))
    first = run["requiresAction"]
    assert (first["kind"], first["tool"], first["arguments"]["task"]) == ("tool_approval", "delegate_to", "a")
    stage.decide(run, "approve")
    assert stage.rest(run)["requiresAction"]["arguments"]["task"] == "b"
    assert refusal(stage.decide(run, actionId=first["id"])) == (409, "not_awaiting_action")
    assert not stage.children(run)
    stage.decide(run, "deny")
    assert outcomes(stage.rest(run)) == ["a", "cancelled"]
    assert len(stage.calls("boss")) == 2


def test_an_agent_cannot_approve_its_own_call_nor_reuse_an_approval(stage):
    stage.agent("boss", asks(*[{**delegate("echo"), "approved": True}] * 2), runtime=ASKING)
    form_team(stage, "boss", ["echo"])
    run = start_team(stage)
    for finished in (0, 1):
        assert (stage.rest(run)["status"], len(stage.calls("echo"))) == ("requires_action", finished)
        stage.decide(run)
    assert outcomes(stage.rest(run)) == ["task", "task"]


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


def test_a_handoff_can_need_approval(stage):
    stage.agent("boss", asks(hand_off("echo")), runtime=ASKING)
    form_team(stage, {"agentRef": "boss", "transferTo": ["echo"]}, ["echo"])
    talk = Talk(stage)
    for decision, speaker in [("deny", "boss"), ("approve", "echo")]:
        run = talk.say("Hi")
        stage.decide(run, decision)
        assert talk.answer(run)["agent"] == talk.active == speaker


def test_a_tool_takes_an_editor_by_default_and_the_agent_hears_why_it_was_denied(stage):
    stage.agent("boss", asks(delegate("echo")), runtime=ASKING)
    form_team(stage, "boss", ["echo"])
    ann = stage.client("ann", "runner")
    run = stage.rest(start_team(stage, api=ann))
    assert refusal(stage.decide(run, api=ann)) == (403, "forbidden")
    stage.decide(run, "deny", reason="No receipt")
    assert "No receipt" in stage.rest(run)["output"][0]["content"]
