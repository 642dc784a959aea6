"""Handoffs over HTTP, with the conversation in PostgreSQL."""

import pytest

from tests.support.stage import Gate
from tests.support.teams import Talk, answers, asks, form_team, hand_off, seat

TRIAGE = {"agentRef": "triage", "delegateTo": ["echo"], "transferTo": ["billing", "sales"]}
ROSTER = [seat("billing", delegateTo=["echo"], transferTo=["triage"]), "sales", "echo"]


@pytest.fixture
def desk(stage):
    """Opens a conversation with a triage agent that has this handler."""

    def desk(triage, billing=answers("Paid."), **spec):  # noqa: B008
        stage.agent("triage", triage)
        stage.agent("billing", billing)
        stage.agent("sales")
        form_team(stage, TRIAGE, ROSTER, **spec)
        return Talk(stage)

    return desk


def on_request(call):
    return lambda asked: asks(call)(asked) if asked.input == "Bill?" else {"output": "Hello."}


def history(call):
    return [(each.get("agent", each["role"]), each["content"]) for each in call.body.get("history", ())]


def test_a_handoff_ends_one_root_starts_another_and_moves_the_conversation(stage, desk):
    talk = desk(on_request(hand_off("billing")))
    talk.say("Hi")
    first = talk.send("Bill?")
    second, first = talk.answer(first), stage.get(first)
    assert (first["status"], first["agent"], first["handoffToRunId"]) == ("succeeded", "triage", second["id"])
    assert (second["handoffFromRunId"], second["parentRunId"], second["rootRunId"]) == (first["id"], None, second["id"])
    assert (second["input"], second["output"], second["conversationId"]) == ("Bill?", "Paid.", talk.id)
    assert history(stage.calls("billing")[0]) == [("user", "Hi"), ("triage", "Hello.")]
    assert [(each["from"], each["to"]) for each in talk.events("transfer")] == [("triage", "billing")]
    assert talk.say("Thanks")["agent"] == talk.active == "billing"
    assert [speaker for speaker, _ in talk.transcript] == ["user", "triage", "user", "billing", "user", "billing"]


def test_a_message_that_arrives_before_a_handoff_goes_to_the_new_agent(stage, desk):
    talk = desk(triage := Gate(asks(hand_off("billing"))))
    talk.send("One")
    second = talk.send("Two")
    triage.open()
    assert talk.answer(second)["agent"] == "billing"
    assert talk.transcript == [("user", "One"), ("billing", "Paid."), ("user", "Two"), ("billing", "Paid.")]
