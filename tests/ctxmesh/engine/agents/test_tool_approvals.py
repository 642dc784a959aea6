"""`toolPolicy.requireApproval`."""

from contextlib import suppress
from uuid import UUID

from ctxmesh.engine import transitions
from ctxmesh.engine.agents.replies import ToolCalls
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from tests.support.local import LocalStage, LocalTalk, held, refused
from tests.support.teams import asks, delegate, form_team, hand_off, outcomes

ASKING = {"toolPolicy": {"requireApproval": ["delegate_to", "handoff_to"]}}


def test_each_call_is_decided_on_its_own_and_none_starts_before_all_are(local):
    local.agent("boss", asks([delegate("echo", "a"), delegate("echo", "b")]), runtime=ASKING)
    form_team(local, "boss", ["echo"])
    run = local.rest(local.start_team())
    first = run["requiresAction"]
    assert (first["kind"], first["tool"], first["arguments"]["task"]) == ("tool_approval", "delegate_to", "a")
    local.decide(run, "approve")
    assert local.rest(run)["requiresAction"]["arguments"]["task"] == "b"
    assert refused(local.decide, run, action_id=first["id"]) == (409, "not_awaiting_action")
    assert not local.children(run)
    local.decide(run, "deny")
    assert outcomes(local.rest(run)) == ["a", "cancelled"]
    assert len(local.calls("boss")) == 2


def test_an_agent_cannot_approve_its_own_call_nor_reuse_an_approval(local):
    local.agent("boss", asks(*[{**delegate("echo"), "approved": True}] * 2), runtime=ASKING)
    form_team(local, "boss", ["echo"])
    run = local.start_team()
    for finished in (0, 1):
        assert (local.rest(run)["status"], len(local.calls("echo"))) == ("requires_action", finished)
        local.decide(run)
    assert outcomes(local.rest(run)) == ["task", "task"]


def test_a_handoff_can_need_approval(local):
    local.agent("boss", asks(hand_off("echo")), runtime=ASKING)
    form_team(local, {"agentRef": "boss", "transferTo": ["echo"]}, ["echo"])
    talk = LocalTalk(local)
    for decision, speaker in [("deny", "boss"), ("approve", "echo")]:
        run = talk.say("Hi")
        local.decide(run, decision)
        assert talk.answer(run)["agent"] == talk.active == speaker


def test_a_tool_takes_an_editor_by_default_and_the_agent_hears_why_it_was_denied(local):
    local.agent("boss", asks(delegate("echo")), runtime=ASKING)
    form_team(local, "boss", ["echo"])
    ann = local.user("ann", "runner")
    run = local.rest(local.start_team(by=ann))
    assert refused(local.decide, run, by=ann) == (403, "forbidden")
    local.decide(run, "deny", reason="No receipt")
    assert "No receipt" in local.rest(run)["output"][0]["content"]


def test_a_call_keeps_its_approval_while_its_agents_spec_cannot_be_read():
    local = LocalStage(advances=0)
    local.agent("bot", held, runtime={"toolPolicy": {"requireApproval": ["delegate_to"]}})
    form_team(local, "bot", ["echo"])
    run, readable = local.start_team(), local.catalog
    others = [entry for entry in readable._entries.values() if entry.name != "bot"]
    local.store.catalogs["default"] = Catalog("default", others, "newer", None, [0], [(AgentSpec, "bot")])
    with suppress(NewerVersion):
        local.runtime.answer(UUID(run["id"]), ToolCalls([{"id": "1", **delegate("echo")}]))
        local.sleep(0)
    local.store.catalogs["default"] = readable
    local.engine.on_run(UUID(run["id"]), transitions.resume)
    assert (local.get(run)["status"], local.calls("echo")) == ("requires_action", [])
