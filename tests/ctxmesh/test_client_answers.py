"""`stream_answer`, and what `AsyncClient` and `Client` have in common."""

import asyncio
import inspect
import json
import threading

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from apps.devtools.stack.asgi import served
from ctxmesh import AsyncClient, Client, Delta, Refusal, kit
from tests.support.manifests import agent, registry, team
from tests.support.teams import asks, delegate, form_team


def test_both_clients_have_the_same_methods():
    def methods(client):
        found = inspect.getmembers(client, inspect.isfunction)
        return {name: list(inspect.signature(each).parameters) for name, each in found if not name.startswith("_")}

    assert methods(Client) == methods(AsyncClient)


def test_one_call_gives_the_live_text_across_a_handoff_and_stops_for_a_question(sdk, platform):
    seen = threading.Semaphore(0)

    @kit.agent
    def desk(message):
        yield "One moment."
        seen.acquire(timeout=30)
        yield kit.handoff_to("clerk")

    @kit.agent
    def clerk(message, call):
        if not call.tool_results:
            return kit.ask_person("Which order?")
        yield "Order "
        seen.acquire(timeout=30)
        yield call.tool_results[0].content

    async def read(client, run_id):
        said = []
        async for part in client.stream_answer(run_id):
            if not isinstance(part, Delta):
                return said, part
            said.append((part.agent, part.offset, part.text))
            seen.release()
        return None

    async def talk():
        async with AsyncClient(sdk.url, platform.env["CTXMESH_TOKEN"], sdk.namespace) as client:
            conversation = await client.start_conversation(team="shop")
            said, run = await read(client, (await client.send(conversation.id, "Where is it?")).id)
            assert (said, run.requires_action.prompt) == ([("desk", 0, "One moment.")], "Which order?")

            await client.resume(run.id, "approve", output="A-17")
            said, run = await read(client, run.id)
            assert (said, run.result()) == ([("clerk", 0, "Order "), ("clerk", 6, "A-17")], "Order A-17")

    with served(kit.application(desk, clerk)) as url:
        shop = team("shop", {"agentRef": "desk", "transferTo": ["clerk"]}, ["clerk"])
        asking = agent("clerk", f"{url}/clerk", runtime={"ask": {"by": "owner"}})
        sdk.apply([registry(), agent("desk", f"{url}/desk"), asking, shop])
        asyncio.run(talk())


@pytest.mark.parametrize("role", ["runner", "guest"])
def test_an_answer_stops_for_a_sub_runs_question_and_goes_on_from_its_root(stage, sdk, role):
    stage.agent(
        "clerk", asks({"name": "ask_person", "arguments": {"question": "Which?"}}), runtime={"ask": {"by": "owner"}}
    )
    stage.agent("boss", asks(delegate("clerk")))
    form_team(stage, "boss", ["clerk"], guests=True)
    client = sdk.with_token(stage.platform.token(f"{role}-{stage.namespace}", stage.namespace, role))

    [asking] = client.stream_answer(client.start_team("crew", "Where is it?").id)
    assert asking.requires_action.prompt == "Which?"
    client.resume(asking.id, "approve", output="A-17")
    [answer] = client.stream_answer(asking.root_run_id)
    assert "A-17" in str(answer.result())


def test_the_stream_of_a_conversation_ends_when_that_is_erased(stage, sdk):
    conversation = sdk.start_conversation(agent="echo")
    sdk.wait(sdk.send(conversation.id, "Hello").id)
    events = sdk.conversation_stream(conversation.id)
    next(events)
    sdk.erase_conversation(conversation.id)
    with pytest.raises(Refusal, match="not found"):
        list(events)


@pytest.fixture(scope="module")
def scripted():
    """A server whose run streams the deltas in `script`, and ends with its output. `whoami` repeats the token."""
    script = {}

    def events(request):
        deltas = [
            {"type": "delta", "runId": run, "data": {"agent": "a", "turn": turn, "offset": offset, "text": text}}
            for run, turn, offset, text in script["deltas"]
        ]
        ending = {"seq": 1, "type": "status", "runId": "r", "data": {"status": "succeeded"}}
        return PlainTextResponse("".join(f"data: {json.dumps(each)}\n\n" for each in [*deltas, ending]))

    def run(request):
        fields = {"id": "r", "namespace": "n", "kind": "agent", "status": "succeeded"}
        return JSONResponse({**fields, "output": script["output"]})

    whoami = Route("/api/whoami", lambda request: JSONResponse(request.headers.get("Authorization")))
    app = Starlette(routes=[Route("/api/runs/r/events", events), Route("/api/runs/r", run), whoami])
    with served(app) as url, Client(url, "own") as client:
        yield client, script


@pytest.mark.parametrize(
    ("deltas", "output", "expected"),
    [
        ([], "abc", [(0, "abc")]),
        ([("r", 1, 0, "a"), ("r", 1, 2, "c")], "abc", [(0, "a"), (1, "bc")]),
        ([("r", 1, 0, "x"), ("r", 2, 1, "bc")], "abc", [(0, "x"), (0, "abc")]),
        ([("r", 1, 0, "ax"), ("r", 1, 0, "ab"), ("r", 1, 2, "c")], "abc", [(0, "ax"), (0, "ab"), (2, "c")]),
        ([("sub-run", 1, 0, "x"), ("r", 1, 0, "a")], {"a": 1}, [(0, "a")]),
    ],
    ids=["none", "a gap", "a gap between turns", "a second delivery", "a sub-run's text and a structured output"],
)
def test_the_text_of_an_answer_has_no_gaps_and_ends_as_its_output(scripted, deltas, output, expected):
    client, script = scripted
    script.update(deltas=deltas, output=output)

    *said, run = client.stream_answer("r")

    assert ([(each.offset, each.text) for each in said], run.output) == (expected, output)


def test_each_user_has_their_own_token_and_a_function_is_asked_each_time(scripted, monkeypatch):
    client, _ = scripted
    monkeypatch.setenv("CTXMESH_TOKEN", "administrator")
    renewing = client.with_token(iter(["first", "second"]).__next__)

    assert [renewing.whoami(), renewing.whoami(), client.whoami()] == ["Bearer first", "Bearer second", "Bearer own"]
    assert client.with_token("").whoami() is None
    with pytest.raises(Refusal, match="characters that no token has"):
        client.with_token(lambda: "a\nb").whoami()


def test_both_clients_work_inside_an_event_loop(scripted):
    client, script = scripted
    script.update(deltas=[("r", 1, 0, "a")], output="a")

    async def fetch_token():
        return "fetched"

    async def main():
        async with AsyncClient(client.url, fetch_token) as asynchronous:
            assert await asynchronous.whoami() == "Bearer fetched"
            assert [each async for each in asynchronous.stream_answer("r")] == list(client.stream_answer("r"))

    asyncio.run(main())
