"""The client against a real platform, and against a scripted server for what a platform does only when it breaks."""

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import free_port
from ctxmesh import Client, Refusal, RunFailed
from tests.support.agents import hang
from tests.support.manifests import agent, registry, team

AWKWARD = "\0 \ud800 \u2028 \x85 é"


def test_a_list_is_followed_through_all_its_pages(sdk):
    sdk.apply([agent(f"a{number}") for number in range(205)])
    assert len({each.name for each in sdk.resources("agentdeployments")}) == 205


def test_a_dry_run_stores_nothing_and_a_refusal_keeps_its_faults(sdk):
    assert sdk.apply([registry()], dry_run=True).changes == ["created"]
    with pytest.raises(Refusal) as absent:
        sdk.resource("agentregistries", "main")
    with pytest.raises(Refusal) as malformed:
        sdk.apply([agent("a", maxTurns="many")])
    assert (absent.value.status, [fault.where for fault in malformed.value.faults]) == (404, ["spec.maxTurns"])


def test_an_inline_workflow_is_started_once_a_key_and_keeps_any_text(sdk, agents):
    sdk.apply([registry(), agent("echo", agents.add("echo"))])
    spec = {"registryRef": "main", "steps": [{"name": "only", "agentRef": "echo"}]}
    first, again = (sdk.start_workflow(spec, {"text": AWKWARD}, idempotency_key=sdk.namespace) for _ in range(2))
    assert first.id == again.id
    assert sdk.wait(first.id).result() == {"text": AWKWARD}
    events = list(sdk.events(first.id))
    assert list(sdk.stream(first.id)) == events
    assert list(sdk.stream(first.id, after=events[1].seq)) == events[2:]


def test_waiting_can_time_out_and_a_cancelled_run_has_no_result(sdk, agents):
    sdk.apply([agent("slow", agents.add("slow", hang))])
    run = sdk.start_agent("slow", None)
    with pytest.raises(TimeoutError):
        sdk.wait(run.id, timeout=0.1)
    with pytest.raises(RunFailed, match="is cancelled"):
        sdk.cancel(run.id).result()


def test_a_conversation_can_be_read_back(sdk, agents):
    sdk.apply([registry(), agent("a", agents.add("a")), agent("b"), team("t", "a", ["b"])])
    assert sdk.wait(sdk.start_team("t", 1).id).agent == "a"
    conversation = sdk.start_conversation(team="t")
    run = sdk.answer(sdk.send(conversation.id, "hello").id)
    said = [(each.role, each.agent, each.content) for each in sdk.messages(conversation.id)]
    assert said == [("user", None, "hello"), ("assistant", "a", "hello")]
    assert [each.id for each in sdk.runs(conversation_id=conversation.id)] == [run.id]
    assert next(sdk.conversation_stream(conversation.id)) == next(sdk.conversation_events(conversation.id))


def test_a_stream_resumes_after_a_break_a_refusal_and_an_early_end():
    resumed_from = []

    def event(seq):
        return f'id: {seq}\ndata: {{"seq": {seq}, "type": "status", "data": {{"text": "\u2028"}}}}\n\n'

    async def broken():
        yield ": comment\n\n" + event(1) + event(2)[:20]
        raise ConnectionError

    def events(request):
        resumed_from.append(request.headers.get("Last-Event-ID"))
        replies = [
            StreamingResponse(broken()),
            PlainTextResponse("", 502),
            *(PlainTextResponse(event(n)) for n in (2, 3)),
        ]
        return replies[len(resumed_from) - 1]

    run = JSONResponse({"id": "r", "namespace": "n", "kind": "agent", "status": "succeeded"})
    app = Starlette(routes=[Route("/api/runs/r/events", events), Route("/api/runs/r", run)])
    with served(app) as url, Client(url) as client:
        assert [each.seq for each in client.stream("r")] == [1, 2, 3]
        with pytest.raises(Refusal, match="not as ctxmesh does"):
            client.whoami()
    assert resumed_from == [None, "1", "1", "2"]


def test_an_outage_is_endured_only_for_so_long():
    with Client(f"http://127.0.0.1:{free_port()}", patience=0.05) as client, pytest.raises(Refusal) as refused:
        client.wait("r")
    assert refused.value.code == "unreachable"


def test_a_decision_can_be_tied_to_the_question_that_was_shown(sdk, agents):
    sdk.apply([registry(), agent("echo", agents.add("echo"))])
    steps = [{"name": "one", "agentRef": "echo", "approval": True}]
    run = sdk.wait(sdk.start_workflow({"registryRef": "main", "steps": steps}, "go").id, 60)

    with pytest.raises(Refusal, match="asks something else"):
        sdk.resume(run.id, "approve", action_id="another")
    sdk.resume(run.id, "approve", action_id=run.requires_action.id)
    assert sdk.wait(run.id, 60).result() == "go"
