"""`handoff_to` and the active agent."""

import pytest

from tests.support import manifests
from tests.support.local import LocalTalk, held
from tests.support.teams import answers, asks, delegate, form_team, hand_off, outcomes, seat

TRIAGE = {"agentRef": "triage", "delegateTo": ["echo"], "transferTo": ["billing", "sales"]}
ROSTER = [seat("billing", delegateTo=["echo"], transferTo=["triage"]), "sales", "echo"]


@pytest.fixture
def desk(local):
    """Opens a conversation with a triage agent that has this handler."""

    def desk(triage, billing=answers("Paid."), **spec):  # noqa: B008
        local.agent("triage", triage)
        local.agent("billing", billing)
        local.agent("sales")
        form_team(local, TRIAGE, ROSTER, **spec)
        return LocalTalk(local)

    return desk


def on_request(call):
    return lambda asked: asks(call)(asked) if asked.input == "Bill?" else {"output": "Hello."}


def history(call):
    return [(each.get("agent", each["role"]), each["content"]) for each in call.body.get("history", ())]


def test_a_handoff_ends_one_root_starts_another_and_moves_the_conversation(local, desk):
    talk = desk(on_request(hand_off("billing")))
    talk.say("Hi")
    first = talk.send("Bill?")
    second, first = talk.answer(first), local.get(first)
    assert (first["status"], first["agent"], first["handoffToRunId"]) == ("succeeded", "triage", second["id"])
    assert (second["handoffFromRunId"], second["parentRunId"], second["rootRunId"]) == (first["id"], None, second["id"])
    assert (second["input"], second["output"], second["conversationId"]) == ("Bill?", "Paid.", talk.id)
    assert history(local.calls("billing")[0]) == [("user", "Hi"), ("triage", "Hello.")]
    assert [(each["from"], each["to"]) for each in talk.events("transfer")] == [("triage", "billing")]
    assert talk.say("Thanks")["agent"] == talk.active == "billing"
    assert [speaker for speaker, _ in talk.transcript] == ["user", "triage", "user", "billing", "user", "billing"]


def test_without_history_the_target_gets_only_the_summary_and_only_that_once(local, desk):
    talk = desk(on_request(hand_off("billing", summary="Wants a bill.", include_history=False)))
    for each in ("Hi", "Bill?", "Thanks"):
        talk.say(each)
    summarized, later = map(history, local.calls("billing"))
    assert (summarized, len(later)) == ([("triage", "Wants a bill.")], 4)


def test_the_first_allowed_transfer_of_a_turn_wins(desk):
    talk = desk(asks([hand_off("echo"), hand_off("billing"), hand_off("sales")]))
    assert talk.say("Hi")["agent"] == "billing"
    refused = [(each["to"], each["code"]) for each in talk.events("route_error")]
    assert refused == [("echo", "target_not_allowed"), ("sales", "transfer_already_chosen")]


def test_a_handoff_beside_another_call_gets_a_result_and_can_be_repeated(local, desk):
    talk = desk(asks([hand_off("billing"), delegate("echo")], hand_off("billing")))
    assert talk.say("Hi")["agent"] == "billing"
    results = local.calls("triage")[1].body["toolResults"]
    assert [(each["id"], each.get("code")) for each in results] == [("c0", "transfer_not_alone"), ("c1", None)]


def test_the_cap_ends_a_back_and_forth_and_each_message_gets_a_new_one(desk):
    talk = desk(asks(hand_off("billing")), asks(hand_off("triage")), routing={"maxTransfers": 3})
    for speaker in ("billing", "triage"):
        run = talk.say("Hi")
        assert (run["agent"], outcomes(run)) == (speaker, ["transfer_cap_exceeded"])
    assert len(talk.events("transfer")) == 6


def test_the_delegation_cap_is_for_a_message_across_its_handoffs(desk):
    talk = desk(
        asks(delegate("echo"), hand_off("billing")), asks([delegate("echo")] * 2), routing={"maxDelegations": 2}
    )
    assert outcomes(talk.say("One")) == ["task", "delegation_cap_exceeded"]
    assert outcomes(talk.say("Two")) == ["task", "task"]


def test_a_message_that_arrives_before_a_handoff_goes_to_the_new_agent(local, desk):
    talk = desk(held)
    talk.send("One")
    second = talk.send("Two")
    local.release("triage", asks(hand_off("billing")))
    assert talk.answer(second)["agent"] == "billing"
    assert talk.transcript == [("user", "One"), ("billing", "Paid."), ("user", "Two"), ("billing", "Paid.")]


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (hand_off({"name": "billing"}), "invalid_arguments"),
        (hand_off("billing", include_history="no"), "invalid_arguments"),
        (hand_off("Billing"), "unknown_target"),
        (hand_off("triage"), "target_not_allowed"),
    ],
)
def test_a_refused_handoff_leaves_the_agent_in_control(desk, call, code):
    talk = desk(asks(call))
    assert (outcomes(talk.say("Hi")), talk.active) == ([code], "triage")


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"external": True}, "external_target"),
        ({"allowedCallers": ["sales"]}, "caller_not_allowed"),
        ({"registry": None}, "cross_registry_denied"),
        ({"role": "undeclared"}, "role_denied"),
    ],
)
def test_a_handoff_is_checked_against_todays_resources(local, desk, change, code):
    talk = desk(asks(hand_off("billing")))
    local.agent("billing", **change)
    assert outcomes(talk.say("Hi")) == [code]


def test_only_a_conversations_root_may_hand_off(local, desk):
    talk = desk(asks(delegate("billing")), asks(hand_off("triage")))
    form_team(local, {**TRIAGE, "delegateTo": ["billing"]}, ROSTER)
    [billing] = local.children(talk.say("Hi"))
    assert outcomes(billing) == ["handoff_not_available"]
    offered = [[tool["name"] for tool in local.calls(each)[0].body["tools"]] for each in ("triage", "billing")]
    assert offered == [["delegate_to", "handoff_to"], ["delegate_to"]]


def test_an_agent_with_a_team_of_its_own_delegates_there_and_transfers_in_the_conversations(local, desk):
    talk = desk(
        asks(hand_off("billing")),
        asks(delegate("sales"), hand_off("sales"), hand_off("triage")),
        routing={"maxTransfers": 1},
    )
    form_team(local, {"agentRef": "billing", "transferTo": ["sales"]}, ["sales"], name="inner")
    assert outcomes(talk.say("Hi")) == ["task", "target_not_allowed", "transfer_cap_exceeded"]


def test_the_supervisor_takes_over_from_an_agent_that_has_left_the_team(local, desk):
    talk = desk(on_request(hand_off("billing")))
    talk.say("Bill?")
    local.apply(manifests.team("crew", "triage", ["echo"]))
    assert talk.say("Hi")["agent"] == talk.active == "triage"
