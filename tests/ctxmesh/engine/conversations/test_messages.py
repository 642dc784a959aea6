"""Messages, their order and their history."""

from tests.support import manifests
from tests.support.agents import echo
from tests.support.local import LocalTalk, held, refused
from tests.support.stage import failing
from tests.support.teams import answers, asks, delegate, form_team


def test_an_agent_gets_the_conversation_before_each_message_and_its_sub_runs_get_none(local):
    local.agent("boss", lambda call: {"output": "Done"} if "state" in call.body else asks(delegate("echo"))(call))
    form_team(local, "boss", ["echo"])
    talk = LocalTalk(local)
    runs = [talk.say(each) for each in ("One", {"n": 2})]
    assert talk.transcript == [("user", "One"), ("boss", "Done"), ("user", {"n": 2}), ("boss", "Done")]
    earlier = [{"role": "user", "content": "One"}, {"role": "assistant", "agent": "boss", "content": "Done"}]
    assert [call.body.get("history") for call in local.calls("boss")] == [None, None, earlier, earlier]
    assert all("history" not in call.body for call in local.calls("echo"))
    assert {each["conversationId"] for each in runs} == {local.children(runs[0])[0]["conversationId"]} == {talk.id}


def test_an_enqueued_message_has_no_agent_until_its_turn_and_can_be_withdrawn(local):
    local.agent("slow", held)
    talk = LocalTalk(local, agent="slow")
    _, second, third, fourth = (talk.send(each) for each in "abcd")
    assert (second["agent"], second["status"]) == (None, "queued")
    local.cancel(third)
    local.release("slow")
    assert talk.answer(fourth)["agent"] == "slow"
    assert [content for _, content in talk.transcript] == list("aabbdd")


def test_reject_refuses_only_while_the_conversation_is_busy(local):
    local.agent("slow", held)
    talk = LocalTalk(local, agent="slow")
    first = talk.send("a", if_busy="reject")
    assert refused(talk.send, "b", if_busy="reject") == (409, "conversation_busy")
    local.release("slow")
    talk.answer(first)
    assert talk.say("c", if_busy="reject")["output"] == "c"


def test_interrupt_cancels_the_turn_in_progress_and_those_that_wait(local):
    def slow(call):
        return echo(call) if call.input == "now" else held(call)

    local.agent("slow", slow)
    talk = LocalTalk(local, agent="slow")
    earlier = [talk.send(each) for each in "ab"]
    assert refused(talk.send, "no", if_busy="interrupt", scopes=["unheld"]) == (403, "scope_not_held")
    assert [local.get(each)["status"] for each in earlier] == ["running", "queued"]
    assert talk.say("now", if_busy="interrupt")["output"] == "now"
    assert [local.get(each)["status"] for each in earlier] == ["cancelled"] * 2
    assert talk.transcript == [("user", "a"), ("user", "now"), ("slow", "now")]


def test_a_turn_that_fails_lets_the_next_one_start(local):
    local.agent("moody", held)
    talk = LocalTalk(local, agent="moody")
    runs = [talk.send(each) for each in "ab"]
    local.release("moody", lambda call: failing()(call) if call.input == "a" else echo(call))
    assert [talk.answer(each)["status"] for each in runs] == ["failed", "succeeded"]


def test_history_is_bounded_by_its_setting(local):
    local.keep_history(3)
    talk = LocalTalk(local, agent="echo")
    for each in "abcd":
        talk.say(each)
    assert [each["content"] for each in local.calls("echo")[-1].body["history"]] == list("bcc")
    assert len(talk.transcript) == 8


def test_history_is_bounded_by_the_size_of_a_payload(local):
    local.agent("terse", answers("Ok"))
    talk = LocalTalk(local, agent="terse")
    for each in ("a" * 3_000_000, "b" * 3_000_000, "c"):
        talk.say(each)
    assert [each["content"][:2] for each in local.calls("terse")[-1].body["history"]] == ["Ok", "bb", "Ok"]


def test_an_open_conversation_is_no_way_round_direct_invoke(local):
    talk = LocalTalk(local, local.user("ann", "runner"), agent="echo")
    local.apply(manifests.agent("echo", directInvoke=False))
    assert refused(talk.send, "Hi") == (403, "direct_invoke_denied")


def test_an_external_agent_takes_no_conversation(local):
    local.agent("partner", external=True)
    assert refused(local.open_conversation, "partner") == (422, "external_target")
    conversation = local.open_conversation("echo")
    local.agent("echo", external=True)
    assert refused(local.send, conversation, "Hello") == (422, "external_target")
