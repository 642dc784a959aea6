"""What a guardrail stops reaches no table and no log, by any route."""

import secrets

import pytest
from aiohttp import web

from tests.support.stage import failing
from tests.support.teams import (
    Talk,
    answers,
    asks,
    delegate,
    form_team,
    guard,
    stored_anywhere,
)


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
