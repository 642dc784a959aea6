"""`runtime.ask`, and the tool `ask_person`."""

import pytest

from ctxmesh.errors import Refusal
from tests.support.local import refused
from tests.support.teams import asks, delegate, form_team, guard, outcomes

SIZE = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


def ask(question="Which order?", **arguments):
    return {"name": "ask_person", "arguments": {"question": question, **arguments}}


def test_the_answer_is_the_tools_result(local):
    run = local.answer_of(asks([ask(), ask("How big?", schema=SIZE)]), runtime={"ask": {}})
    assert [tool["name"] for tool in local.calls("solo")[0].body["tools"]] == ["ask_person"]
    first = run["requiresAction"]
    assert (first["kind"], first["prompt"], first["schema"]) == ("input", "Which order?", {"type": "string"})
    assert local.decide(run, output="A-17")["requiresAction"]["schema"] == SIZE
    local.decide(run, output={"size": 4})
    assert outcomes(local.rest(run)) == ["A-17", {"size": 4}]


@pytest.mark.parametrize("output", [None, {"size": "big"}])
def test_an_answer_that_does_not_fit_is_refused_and_the_question_stays(local, output):
    run = local.answer_of(asks(ask(schema=SIZE)), runtime={"ask": {}})
    with pytest.raises(Refusal, match="does not fit the question's schema: output") as refusal:
        local.decide(run, output=output)
    assert (refusal.value.status, local.get(run)) == (422, run)


def test_only_an_approved_question_takes_an_output(local):
    policy = {"ask": {}, "toolPolicy": {"requireApproval": ["ask_person"]}}
    run = local.answer_of(asks(ask()), runtime=policy)
    assert refused(local.decide, run, output="A-17") == (422, "invalid")
    assert local.decide(run)["requiresAction"]["kind"] == "input"
    assert refused(local.decide, run, "deny", output="A-17") == (422, "invalid")


def test_the_agent_is_told_why_a_person_declined(local):
    run = local.answer_of(asks(ask()), runtime={"ask": {}})
    local.decide(run, "deny", reason="It is private.")
    [result] = local.rest(run)["output"]
    assert result["code"] == "cancelled"
    assert result["content"].endswith("declined to answer this call. Do not repeat it. Their reason: It is private.")


@pytest.mark.parametrize(("by", "status"), [(None, "requires_action"), ("owner", "succeeded")])
def test_a_runner_answers_only_what_is_asked_of_the_owner(local, by, status):
    local.agent("solo", asks(ask()), runtime={"ask": {"by": by} if by else {}})
    runner = local.user("ann", "runner")
    run = local.start_agent("solo", by=runner)
    if by:
        local.decide(run, by=runner, output="A-17")
    else:
        assert refused(local.decide, run, by=runner, output="A-17") == (403, "forbidden")
    assert local.rest(run)["status"] == status


def test_without_the_field_there_is_no_such_tool(local):
    assert outcomes(local.answer_of(asks(ask()))) == ["unknown_tool"]
    assert "tools" not in local.calls("solo")[0].body


@pytest.mark.parametrize("call", [ask(""), ask(7), ask(schema="text"), ask(schema={"type": "text"}), ask("?" * 20_001)])
def test_a_malformed_question_goes_back_to_the_agent(local, call):
    assert outcomes(local.answer_of(asks(call), runtime={"ask": {}})) == ["invalid_arguments"]


def test_an_answer_passes_the_guardrails_for_tool_output(local):
    policy = guard(local, patternDenylist=[{"name": "card", "pattern": "4111", "appliesTo": "toolOutput"}])
    run = local.answer_of(asks(ask()), runtime={"ask": {}}, guardrailPolicyRef=policy)
    local.decide(run, output="It is 4111.")
    assert outcomes(local.rest(run)) == ["guardrail_denied"]


def test_nothing_else_of_its_turn_starts_before_the_answer(local):
    local.agent("boss", asks([delegate("echo"), ask()]), runtime={"ask": {}})
    form_team(local, "boss", ["echo"])
    run = local.rest(local.start_team())
    assert not local.calls("echo")
    local.decide(run, output="A-17")
    assert outcomes(local.rest(run)) == ["task", "A-17"]
