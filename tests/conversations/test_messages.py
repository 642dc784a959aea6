"""Messages over HTTP: racing senders, who may speak, and the history that PostgreSQL gives back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import echo, hang
from tests.support.stage import Gate, Stage, refusal
from tests.support.teams import Talk, asks, delegate, form_team


def test_an_agent_gets_the_conversation_before_each_message_and_its_sub_runs_get_none(stage):
    stage.agent("boss", lambda call: {"output": "Done"} if "state" in call.body else asks(delegate("echo"))(call))
    form_team(stage, "boss", ["echo"])
    talk = Talk(stage)
    runs = [talk.say(each) for each in ("One", {"n": 2})]
    assert talk.transcript == [("user", "One"), ("boss", "Done"), ("user", {"n": 2}), ("boss", "Done")]
    earlier = [{"role": "user", "content": "One"}, {"role": "assistant", "agent": "boss", "content": "Done"}]
    assert [call.body.get("history") for call in stage.calls("boss")] == [None, None, earlier, earlier]
    assert all("history" not in call.body for call in stage.calls("echo"))
    assert (
        {each["conversationId"] for each in runs} == {stage.calls("echo")[0].headers["X-Conversation-Id"]} == {talk.id}
    )


def test_messages_sent_at_once_are_answered_one_at_a_time_in_order(stage):
    talk = Talk(stage, agent="echo")
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(talk.send, range(8)))
    assert [talk.answer(each)["output"] for each in runs] == list(range(8))
    order = [call.input for call in stage.calls("echo")]
    assert talk.transcript == [(speaker, each) for each in order for speaker in ("user", "echo")]
    assert [len(call.body.get("history", ())) for call in stage.calls("echo")] == list(range(0, 16, 2))


def test_an_enqueued_message_has_no_agent_until_its_turn_and_can_be_withdrawn(stage):
    stage.agent("slow", slow := Gate())
    talk = Talk(stage, agent="slow")
    _, second, third, fourth = (talk.send(each) for each in "abcd")
    assert (second["agent"], second["status"]) == (None, "queued")
    stage.cancel(third)
    slow.open()
    assert talk.answer(fourth)["agent"] == "slow"
    assert [content for _, content in talk.transcript] == list("aabbdd")


def test_reject_refuses_only_while_the_conversation_is_busy(stage):
    stage.agent("slow", slow := Gate())
    talk = Talk(stage, agent="slow")
    first = talk.send("a", ifBusy="reject")
    assert refusal(talk.post("b", ifBusy="reject")) == (409, "conversation_busy")
    slow.open()
    talk.answer(first)
    assert talk.say("c", ifBusy="reject")["output"] == "c"


def test_interrupt_cancels_the_turn_in_progress_and_those_that_wait(stage):
    async def slow(call):
        return echo(call) if call.input == "now" else await hang(call)

    stage.agent("slow", slow)
    talk = Talk(stage, agent="slow")
    earlier = [talk.send(each) for each in "ab"]
    stage.calls("slow", 1)
    assert refusal(talk.post("no", ifBusy="interrupt", scopes=["unheld"])) == (403, "scope_not_held")
    assert [stage.get(each)["status"] for each in earlier] == ["running", "queued"]
    assert talk.say("now", ifBusy="interrupt")["output"] == "now"
    assert [stage.get(each)["status"] for each in earlier] == ["cancelled"] * 2
    assert talk.transcript == [("user", "a"), ("user", "now"), ("slow", "now")]


def test_a_message_is_safe_to_repeat_with_an_idempotency_key(stage):
    talk = Talk(stage, agent="echo")
    sent = [
        stage.api.post(f"{talk.path}/messages", json={"input": "a"}, headers={"Idempotency-Key": talk.id}) for _ in "12"
    ]
    assert sent[0].json()["id"] == sent[1].json()["id"]
    talk.answer(sent[0].json())
    assert len(talk.transcript) == 2


def test_history_is_bounded_by_its_setting(new_platform, agents, namespace):
    stage = Stage(new_platform(env={"CTXMESH_HISTORY_MESSAGES": "3"}), agents, namespace)
    talk = Talk(stage, agent="echo")
    for each in "abcd":
        talk.say(each)
    assert [each["content"] for each in stage.calls("echo")[-1].body["history"]] == list("bcc")
    assert len(talk.transcript) == 8


@pytest.mark.parametrize(
    ("role", "reading", "speaking"), [("runner", 404, 404), ("viewer", 200, 403), ("editor", 200, 202)]
)
def test_only_its_owner_and_editors_speak_in_a_conversation(stage, role, reading, speaking):
    talk, other = Talk(stage, stage.client("ann", "runner"), agent="echo"), stage.client("bob", role)
    assert {other.get(f"{talk.path}{each}").status_code for each in ("", "/messages", "/events")} == {reading}
    assert talk.post("Hi", other).status_code == speaking
