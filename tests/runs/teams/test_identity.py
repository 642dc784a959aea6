"""On whose behalf a call is made."""

import time

import jwt
import pytest

from tests.support.stage import Gate, refusal, step
from tests.support.teams import Talk, asks, claims, claims_of, delegate, form_team, hand_off, outcomes, seat, start_team


@pytest.fixture
def ann(stage):
    return stage.platform.http(
        stage.platform.token(f"ann-{stage.namespace}", stage.namespace, "runner", ["read", "write", "pay"])
    )


def test_the_user_is_the_same_at_any_depth_and_the_scope_never_widens(stage, ann):
    stage.agent("boss", asks(delegate("aide")), scopes=["read", "write", "admin"])
    stage.agent("aide", asks(delegate("flow", {})), scopes=["read", "pay"])
    stage.workflow([step("say")])
    form_team(stage, "boss", [seat("aide", delegateTo=["flow"]), {"name": "flow", "workflowRef": "flow"}])
    run = stage.rest(start_team(stage, api=ann))
    told = [claims_of(stage, each) for each in ("boss", "aide", "echo")]
    assert {(each["sub"], each["registry"]) for each in told} == {(run["user"], "main")}
    assert [each["scope"] for each in told] == ["read write", "read", "read"]
    within = stage.namespace
    assert told[2]["act"] == {
        "sub": f"{within}/echo",
        "act": {"sub": f"{within}/aide", "act": {"sub": f"{within}/boss"}},
    }
    assert told[2]["run"] == stage.children(run)[-1]["id"]


def test_a_run_has_the_scopes_asked_for_and_none_that_the_user_lacks(stage, ann):
    stage.rest(stage.start_agent("echo", api=ann, scopes=["pay"]))
    stage.rest(stage.start_agent("echo", api=ann, scopes=[]))
    assert [claims_of(stage, "echo", index)["scope"] for index in (0, 1)] == ["pay", ""]
    assert refusal(stage.post("/api/runs", ann, agent="echo", input=1, scopes=["admin"])) == (403, "scope_not_held")


def test_a_token_is_for_one_agent_until_its_deadline_and_opens_no_other_route(stage, ann):
    stage.agent("brief", timeoutSeconds=100)
    before = time.time()
    run = stage.rest(stage.start_agent("brief", api=ann))
    assert before + 100 <= claims_of(stage, "brief")["exp"] <= time.time() + 101
    token = stage.calls("brief")[0].headers["Authorization"].removeprefix("Bearer ")
    with pytest.raises(jwt.InvalidAudienceError):
        claims(stage, token, f"{stage.namespace}/echo")
    assert stage.platform.http(token).get(f"/api/runs/{run['id']}").status_code == 401


def test_a_handoff_mints_anew_against_the_targets_own_boundary(stage, ann):
    stage.agent("boss", asks(hand_off("billing")), scopes=["read"])
    stage.agent("billing", scopes=["pay", "write"])
    form_team(stage, {"agentRef": "boss", "transferTo": ["billing"]}, ["billing"])
    run = Talk(stage, ann).say("Hi", scopes=["read", "pay"])
    boss, billing = claims_of(stage, "boss"), claims_of(stage, "billing")
    assert (boss["scope"], billing["scope"], billing["sub"]) == ("read", "pay", f"ann-{stage.namespace}")
    assert (billing["act"], billing["run"]) == ({"sub": f"{stage.namespace}/billing"}, run["id"])


def test_an_editors_message_runs_as_the_editor_and_its_handoff_as_the_owner_with_the_scopes_of_both(stage, ann):
    stage.agent("boss", asks(hand_off("echo")))
    form_team(stage, {"agentRef": "boss", "transferTo": ["echo"]}, ["echo"])
    editor = stage.platform.http(stage.platform.token("eve", stage.namespace, "editor", ["read", "audit"]))
    Talk(stage, ann).post("Hi", editor)
    stage.calls("echo", 1)
    boss, echo = claims_of(stage, "boss"), claims_of(stage, "echo")
    assert (boss["sub"], echo["sub"], echo["scope"]) == ("eve", f"ann-{stage.namespace}", "read")


def test_a_user_who_has_lost_access_starts_no_further_run(stage, ann):
    stage.agent("boss", boss := Gate(asks(delegate("echo"), hand_off("echo"))))
    form_team(stage, {"agentRef": "boss", "transferTo": ["echo"]}, ["echo"])
    run = Talk(stage, ann).send("Hi")
    stage.calls("boss", 1)
    stage.client("ann", "viewer")
    boss.open()
    assert outcomes(stage.rest(run)) == ["caller_not_allowed"] * 2
    assert not stage.calls("echo")
