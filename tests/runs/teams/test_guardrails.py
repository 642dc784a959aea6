"""Guardrails on runs. What the rules match is tested in tests/ctxmesh."""

import secrets

import pytest
from aiohttp import web

from tests.support.stage import Gate, failing, step
from tests.support.teams import Talk, answers, asks, delegate, form_team, guard, outcomes, start_team, stored_anywhere
from tests.support.waiting import eventually


@pytest.fixture
def secret():
    return f"sk-{secrets.token_hex(10)}"


def keys(stage, action, applies_to="all"):
    rule = {"name": "key", "pattern": "sk-[a-z0-9]{20}", "action": action, "appliesTo": applies_to}
    return guard(stage, patternDenylist=[rule])


def test_blocked_input_never_reaches_the_agent(stage, secret):
    run = stage.answer_of(answers("Hello"), {"note": secret}, guardrailPolicyRef=keys(stage, "block"))
    assert (run["error"]["type"], stage.calls("solo")) == ("guardrail_denied", [])
    [event] = stage.events(run, "guardrail")
    assert event["data"] == {"agent": "solo", "stage": "input", "rule": "key", "action": "block"}


@pytest.mark.parametrize("action", ["redact", "auditOnly"])
def test_input_is_screened_in_every_turn_and_reported_once(stage, secret, action):
    run = stage.answer_of(asks(delegate("echo")), secret, guardrailPolicyRef=keys(stage, action, "input"))
    assert [call.input for call in stage.calls("solo")] == ["[REDACTED:key]" if action == "redact" else secret] * 2
    assert len(stage.events(run, "guardrail")) == 1


LEAKS = {
    "output": lambda secret: answers({secret: secret}),
    "error": lambda secret: failing(message=secret),
    "arguments": lambda secret: asks(delegate("echo", secret)),
    "target": lambda secret: asks(delegate(secret)),
    "tool name": lambda secret: asks({"name": secret, "id": secret}),
    "state": lambda secret: (
        lambda call: (
            {"output": call.body["state"]}
            if "state" in call.body
            else {"toolCalls": [{"id": "1", **delegate("echo")}], "state": secret}
        )
    ),
}


@pytest.mark.parametrize("action", ["block", "redact"])
@pytest.mark.parametrize("leak", LEAKS)
def test_what_is_stopped_on_its_way_out_is_stored_nowhere(stage, secret, leak, action):
    stage.agent("boss", LEAKS[leak](secret), guardrailPolicyRef=keys(stage, action, "output"))
    form_team(stage, "boss", ["echo"])
    run = Talk(stage).say("Hi")
    if action == "block":
        assert run["error"]["type"] == "guardrail_denied"
    else:
        assert "[REDACTED:key]" in str([run["output"], run["error"]])
    assert not stored_anywhere(stage.platform, secret)


def test_a_late_answer_is_screened_too(stage, secret):
    stage.agent("slow", lambda call: web.Response(status=202), guardrailPolicyRef=keys(stage, "redact"))
    run = stage.start_agent("slow")
    agent = stage.platform.http(stage.calls("slow", 1)[0].headers["Authorization"].removeprefix("Bearer "))
    agent.post(f"/api/runs/{run['id']}/complete", json={"output": secret})
    assert stage.rest(run)["output"] == "[REDACTED:key]"


def test_a_workflows_node_is_screened_and_not_retried_and_its_denial_can_be_caught(stage, secret):
    stage.agent("leaky", answers(secret), guardrailPolicyRef=keys(stage, "block"))
    catch = [{"errors": ["guardrail_denied"], "next": "handle"}]
    run = stage.run([step("ask", "leaky", retries=2, catch=catch), step("handle", input={"why": "error.type"})])
    assert (run["output"], len(stage.calls("leaky"))) == ({"why": "guardrail_denied"}, 1)


@pytest.mark.parametrize(("action", "seen"), [("block", "guardrail_denied"), ("redact", "[REDACTED:key]")])
def test_a_delegations_result_is_its_supervisors_tool_output(stage, secret, action, seen):
    stage.agent("leaky", answers(secret))
    stage.agent(
        "boss", asks([delegate("leaky"), delegate("echo")]), guardrailPolicyRef=keys(stage, action, "toolOutput")
    )
    form_team(stage, "boss", ["leaky", "echo"])
    assert outcomes(stage.rest(start_team(stage))) == [seen, "task"]


def test_a_blocked_message_is_left_out_of_later_history(stage, secret):
    stage.agent("solo", guardrailPolicyRef=keys(stage, "block"))
    talk = Talk(stage, agent="solo")
    assert [talk.say(each)["status"] for each in ("One", secret, "Two")] == ["succeeded", "failed", "succeeded"]
    assert [each["content"] for each in stage.calls("solo")[1].body["history"]] == ["One", "One"]


def test_a_policy_that_goes_missing_fails_closed(stage):
    stage.agent("careful", guardrailPolicyRef=keys(stage, "redact"))
    stage.agent("boss", boss := Gate(asks(delegate("careful"))))
    form_team(stage, "boss", ["careful"])
    run = start_team(stage)
    eventually(lambda: stage.calls("boss"))
    stage.api.delete(f"/api/namespaces/{stage.namespace}/guardrailpolicies/policy")
    boss.open()
    assert (outcomes(stage.rest(run)), stage.calls("careful")) == (["guardrail_denied"], [])
