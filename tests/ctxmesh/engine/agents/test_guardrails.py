"""Guardrails on runs. What the rules match is tested in tests/ctxmesh/test_guardrails.py."""

import secrets

import pytest

from tests.support.local import LocalTalk, held
from tests.support.stage import step
from tests.support.teams import (
    answers,
    asks,
    delegate,
    form_team,
    guard,
    outcomes,
)


@pytest.fixture
def secret():
    return f"sk-{secrets.token_hex(10)}"


def keys(local, action, applies_to="all"):
    rule = {"name": "key", "pattern": "sk-[a-z0-9]{20}", "action": action, "appliesTo": applies_to}
    return guard(local, patternDenylist=[rule])


def test_blocked_input_never_reaches_the_agent(local, secret):
    run = local.answer_of(answers("Hello"), {"note": secret}, guardrailPolicyRef=keys(local, "block"))
    assert (run["error"]["type"], local.calls("solo")) == ("guardrail_denied", [])
    [event] = local.events(run, "guardrail")
    assert event["data"] == {"agent": "solo", "stage": "input", "rule": "key", "action": "block"}


@pytest.mark.parametrize("action", ["redact", "auditOnly"])
def test_input_is_screened_in_every_turn_and_reported_once(local, secret, action):
    run = local.answer_of(asks(delegate("echo")), secret, guardrailPolicyRef=keys(local, action, "input"))
    assert [call.input for call in local.calls("solo")] == ["[REDACTED:key]" if action == "redact" else secret] * 2
    assert len(local.events(run, "guardrail")) == 1


def test_a_workflows_node_is_screened_and_not_retried_and_its_denial_can_be_caught(local, secret):
    local.agent("leaky", answers(secret), guardrailPolicyRef=keys(local, "block"))
    catch = [{"errors": ["guardrail_denied"], "next": "handle"}]
    run = local.run([step("ask", "leaky", retries=2, catch=catch), step("handle", input={"why": "error.type"})])
    assert (run["output"], len(local.calls("leaky"))) == ({"why": "guardrail_denied"}, 1)


@pytest.mark.parametrize(("action", "seen"), [("block", "guardrail_denied"), ("redact", "[REDACTED:key]")])
def test_a_delegations_result_is_its_supervisors_tool_output(local, secret, action, seen):
    local.agent("leaky", answers(secret))
    local.agent(
        "boss", asks([delegate("leaky"), delegate("echo")]), guardrailPolicyRef=keys(local, action, "toolOutput")
    )
    form_team(local, "boss", ["leaky", "echo"])
    assert outcomes(local.rest(local.start_team())) == [seen, "task"]


def test_a_blocked_message_is_left_out_of_later_history(local, secret):
    local.agent("solo", guardrailPolicyRef=keys(local, "block"))
    talk = LocalTalk(local, agent="solo")
    assert [talk.say(each)["status"] for each in ("One", secret, "Two")] == ["succeeded", "failed", "succeeded"]
    assert [each["content"] for each in local.calls("solo")[1].body["history"]] == ["One", "One"]


def test_a_policy_that_goes_missing_fails_closed(local):
    local.agent("careful", guardrailPolicyRef=keys(local, "redact"))
    local.agent("boss", held)
    form_team(local, "boss", ["careful"])
    run = local.start_team()
    local.delete("GuardrailPolicy", "policy")
    local.release("boss", asks(delegate("careful")))
    assert (outcomes(local.rest(run)), local.calls("careful")) == (["guardrail_denied"], [])


def test_a_parked_run_that_is_blocked_passes_its_turn_on(local, secret):
    local.agent("single", held, maxConcurrency=1, guardrailPolicyRef=keys(local, "block"))
    runs = []
    for input in ("first", secret, "third"):
        runs.append(local.start_agent("single", input))
        local.sleep(1)
    local.answer(runs[0], {"output": 1})
    assert [local.get(run)["status"] for run in runs] == ["succeeded", "failed", "running"]
