"""The kit over real HTTP. The key set and the launcher are scripted here; tests/project runs it on the platform."""

import asyncio
import functools
import json
import math
import threading
import time
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import ExitStack
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Any

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, PlainSerializer
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import free_port
from ctxmesh.kit import (
    Busy,
    Call,
    Failed,
    Later,
    Output,
    Tools,
    Unavailable,
    agent,
    application,
    ask_person,
    delegate_to,
    handoff_to,
)
from ctxmesh.wire import AgentRequest, ToolCall
from tests.support.waiting import eventually


class Order(BaseModel):
    item: str
    due: date


class Quote(BaseModel):
    cents: int


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(served(app))


def invoke(url, input, headers=None, **fields):
    return httpx.post(
        f"{url}/invoke", content=json.dumps({"input": input, "run": {"id": "r"}, **fields}), headers=headers
    )


@agent
def price_order(order: Order, call: Call) -> Quote | Tools:
    """Prices an order."""
    call.spend(3, 1)
    call.spend(output_tokens=1)
    return Quote(cents=order.due.day) if order.item else {"cents": "free"}


def test_types_give_the_schemas_and_check_both_ways(serve):
    url = serve(application(price_order)) + "/price-order"
    card = httpx.get(f"{url}/").json()
    assert (card["inputSchema"], card["outputSchema"]) == (Order.model_json_schema(), Quote.model_json_schema())

    reply = invoke(url, {"item": "tea", "due": "2026-01-09"}).json()
    assert reply == {"output": {"cents": 9}, "usage": {"inputTokens": 3, "outputTokens": 2}}
    assert "input.due: Field required" in invoke(url, {"item": "tea"}).json()["error"]["message"]
    assert "output.cents" in invoke(url, {"item": "", "due": "2026-01-09"}).json()["error"]["message"]


def test_any_json_passes_through_unchanged(serve):
    @agent
    async def echo(value):
        return value

    url = serve(echo)
    for value in [None, False, "\0 \ud800 \u2028 é", {"\ud800": [1.5, 10**30]}]:
        assert invoke(url, value).json() == {"output": value}
    assert [httpx.post(f"{url}/invoke", content=bad).status_code for bad in (b"{", b"[" * 10**5, b"[]")] == [
        400,
        400,
        422,
    ]


def test_each_exception_becomes_its_reply_and_a_crash_reveals_nothing(serve):
    raised = [Failed("No stock.", "tool_error"), Busy(7), Unavailable(), KeyError("sk-secret")]

    @agent
    def failing(index: int):
        raise raised[index]

    url = serve(failing)
    typed, busy, unavailable, crash = (invoke(url, index) for index in range(4))
    assert typed.json() == {"error": {"type": "tool_error", "message": "No stock."}}
    assert (busy.status_code, busy.headers["Retry-After"], unavailable.status_code) == (429, "7", 503)
    assert crash.json()["error"]["type"] == "agent_error"
    assert "KeyError" in crash.text
    assert "sk-secret" not in crash.text


def test_a_tool_turn_carries_state_and_results(serve):
    @agent
    def boss(task: str, call: Call):
        if not call.tool_results:
            return Tools(delegate_to("a", Quote(cents=1)), delegate_to("b", task), state={"turn": 1})
        return handoff_to("c", f"{call.state['turn']} {call.tool_results[0].code}")

    url = serve(boss)
    first = invoke(url, "go").json()
    assert first["toolCalls"] == [
        {"id": "call-1", "name": "delegate_to", "arguments": {"sub_agent": "a", "task": {"cents": 1}}},
        {"id": "call-2", "name": "delegate_to", "arguments": {"sub_agent": "b", "task": "go"}},
    ]
    results = [{"id": "call-1", "name": "delegate_to", "content": "Late.", "isError": True, "code": "timeout"}]
    (handoff,) = invoke(url, "go", state=first["state"], toolResults=results).json()["toolCalls"]
    assert handoff["arguments"] == {"target_agent": "c", "include_history": True, "summary": "1 timeout"}


def test_an_agent_that_answers_later_says_202(serve):
    assert invoke(serve(agent(lambda _: Later())), 1).status_code == 202


def test_only_a_live_token_from_the_platform_for_this_agent_is_accepted(serve):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new", "stranger")}
    published = ["old"]

    def key_set(request):
        public = jwt.algorithms.ECAlgorithm.to_jwk
        return JSONResponse({"keys": [{**public(keys[kid].public_key(), True), "kid": kid} for kid in published]})

    def bearer(kid="old", signer=None, **claims):
        act = {"sub": "shop/me", "act": {"sub": "shop/boss"}}
        claims = {"sub": "ada", "aud": "shop/me", "exp": time.time() + 60, "scope": "a b", "act": act, **claims}
        return {"Authorization": "Bearer " + jwt.encode(claims, keys[signer or kid], "ES256", {"kid": kid})}

    def whoami(_, call):
        return [call.identity.user, sorted(call.identity.scopes), call.identity.actors]

    platform = serve(Starlette(routes=[Route("/.well-known/jwks.json", key_set)]))
    url = serve(agent(audience="shop/me", platform=platform)(whoami))
    assert invoke(url, 0, bearer()).json() == {"output": ["ada", ["a", "b"], ["shop/me", "shop/boss"]]}
    published.append("new")
    assert invoke(url, 0, bearer("new")).status_code == 200
    assert invoke(url, 0, bearer(iss="https://public.example", iat=time.time() + 600, jti="1")).status_code == 200
    refused = [None, bearer(aud="shop/other"), bearer(exp=1), bearer(signer="stranger"), bearer("stranger")]
    assert {invoke(url, 0, headers).status_code for headers in refused} == {401}

    cut_off = serve(agent(audience="shop/me", platform=f"http://127.0.0.1:{free_port()}")(whoami))
    assert invoke(cut_off, 0, bearer()).status_code == 503


def test_a_peer_is_asked_through_the_launcher_with_the_callers_token(serve, monkeypatch):
    async def launcher(request):
        match request.path_params["peer"]:
            case "broken":
                return JSONResponse({"error": {"type": "timeout", "message": "Slow."}})
            case "dear":
                return JSONResponse({"error": {"code": "budget_exceeded", "message": "Spent.", "details": []}}, 429)
        if request.query_params.get("mode") == "async":
            return JSONResponse({"messageId": request.headers["Idempotency-Key"]}, 202)
        return JSONResponse({"output": [await request.json(), request.headers["Authorization"]]})

    @agent
    async def caller(peer: str, call: Call):
        return [await call.aask(peer, {"n": 1}), call.send(peer, 2, idempotency_key="k")]

    monkeypatch.setenv(
        "CTXMESH_OUTBOUND_URL", serve(Starlette(routes=[Route("/a2a/{peer}", launcher, methods=["POST"])]))
    )
    url = serve(caller)
    assert invoke(url, "good", {"Authorization": "Bearer t"}).json() == {"output": [[{"n": 1}, "Bearer t"], "k"]}
    assert invoke(url, "broken").json()["error"] == {"type": "timeout", "message": "broken: Slow."}
    spent = invoke(url, "dear")
    assert (spent.status_code, spent.json()["error"]["type"]) == (200, "budget_exceeded")


def yielding(form, *items):
    """An agent that yields each item, or raises it."""

    def plain(input):
        for item in items:
            if isinstance(item, Exception):
                raise item
            yield item

    async def asynchronous(input):
        for item in plain(input):
            yield item

    return agent(name="writer")(plain if form == "plain" else asynchronous)


@pytest.mark.parametrize("form", ["plain", "async"])
def test_a_generator_streams_its_text_and_ends_with_an_ordinary_reply(serve, form):
    def failure(message, type="agent_error"):
        return [{"error": {"type": type, "message": message}}]

    question = {"id": "call-1", "name": "ask_person", "arguments": {"question": "Sure?", "schema": {"type": "boolean"}}}
    endings = [
        ("!", [{"delta": "!"}, {"output": "Hi!"}]),
        (Quote(cents=1), [{"output": {"cents": 1}}]),
        (Output("Bye"), [{"output": "Bye"}]),
        (ask_person("Sure?", bool), [{"toolCalls": [question], "state": None}]),
        (Failed("No tea.", "tool_error"), failure("No tea.", "tool_error")),
        (KeyError("secret"), failure("writer raised KeyError. Its log has the traceback.")),
        (Later(), failure("An agent cannot give Later() once it has yielded text.")),
        (Busy(), []),
    ]
    mounts = [Mount(f"/{n}", yielding(form, "", None, "Hi", last)) for n, (last, _) in enumerate(endings)]
    before_any_text = [Mount("/busy", yielding(form, Busy())), Mount("/later", yielding(form, Later()))]
    url = serve(Starlette(routes=[*mounts, *before_any_text]))

    for number, (_, lines) in enumerate(endings):
        response = invoke(f"{url}/{number}", None)
        assert response.headers["Content-Type"] == "application/x-ndjson"
        assert [json.loads(line) for line in response.text.splitlines() if line] == [{"delta": "Hi"}, *lines]
    assert [invoke(f"{url}/{name}", None).status_code for name in ("busy", "later")] == [429, 202]


def test_a_generators_annotation_gives_its_output_type(serve):
    def text(_) -> Iterator[str | Tools]:
        yield "a"

    async def yielded(_) -> AsyncIterator[str | Quote]:
        yield "a"

    def wrapped(_) -> Iterator[str | Output[int]]:
        yield Output(1)

    def returned(_) -> Generator[str, None, Quote]:
        yield "a"
        return Quote(cents=2)

    types = [agent(each).output_schema["type"] for each in (text, yielded, wrapped, returned)]
    url = serve(application(agent(yielded), agent(returned)))

    assert types == ["string", "object", "integer", "object"]
    assert invoke(f"{url}/returned", None).text == '{"delta":"a"}\n{"output":{"cents":2}}\n'
    assert "broke its own return type" in invoke(f"{url}/yielded", None).text


def test_a_generator_streams_under_a_decorator(serve):
    def text(_) -> Iterator[str]:
        yield "a"

    url = serve(agent(functools.wraps(text)(lambda input: text(input))))

    assert invoke(url, None).text == '{"delta":"a"}\n{"output":"a"}\n'


def test_a_generator_is_closed_where_it_ran_when_its_caller_hangs_up(serve):
    closed = []

    def plain(_):
        thread = threading.current_thread()
        try:
            while True:
                yield "more"
                time.sleep(0.01)
        finally:
            closed.append(thread is threading.current_thread())

    async def waiting(_):
        task = asyncio.current_task()
        try:
            yield "more"
            await asyncio.Event().wait()
        finally:
            closed.append(task is asyncio.current_task())

    url = serve(application(agent(plain), agent(waiting)))
    for name in ("plain", "waiting"):
        with httpx.stream("POST", f"{url}/{name}/invoke", json={"input": 1, "run": {"id": "r"}}) as response:
            assert next(response.iter_lines()) == '{"delta":"more"}'

    eventually(lambda: closed == [True, True])


def test_what_was_spent_adds_up_and_is_reported_even_with_an_exception(serve):
    @agent
    def spender(_, call):
        call.spend(10, 2, cached_input_tokens=4, cost_usd=Decimal("0.25"))
        call.spend(1, cost_usd=0.5)
        raise KeyError

    usage = invoke(serve(spender), None).json()["usage"]
    assert usage == {"inputTokens": 11, "outputTokens": 2, "cachedInputTokens": 4, "costUsd": 0.75}


def test_a_call_gives_its_messages_and_tool_results_as_text_for_a_model():
    results = [{"id": "a", "name": "t", "content": [1]}, {"id": "b", "name": "t", "isError": True, "code": "timeout"}]
    history = [{"role": "assistant", "agent": "x", "content": "Hello"}]
    call = Call(AgentRequest(input={"é": 1}, run={"id": "r"}, history=history, tool_results=results))

    assert call.chat() == [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": '{"é":1}'}]
    assert call.results() == {"a": "[1]", "b": "Error (timeout): null"}


def answer(function, input=None):
    """Return the last line of the function's reply over HTTP, with no server."""

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(agent(function))) as client:
            body = json.dumps({"input": input, "run": {"id": "r"}})
            return await client.post("http://127.0.0.1/invoke", content=body)

    return json.loads(asyncio.run(post()).content.splitlines()[-1])


def returning(value, annotation=Any):
    def function(_) -> annotation:
        return value

    return function


@pytest.mark.parametrize("annotation", [Any, list[ToolCall], str | list[ToolCall]])
def test_a_list_of_tool_calls_is_made_and_is_no_output(annotation):
    reply = answer(returning([delegate_to("a", 1), delegate_to("b", 2)], annotation))
    assert ([each["id"] for each in reply["toolCalls"]], reply.get("output")) == (["call-1", "call-2"], None)
    assert answer(returning([])) == {"output": []}


Masked = Annotated[str, PlainSerializer(lambda text: f"**{text[-2:]}", when_used="json")]


class Receipt(BaseModel, ser_json_timedelta="float"):
    card: Masked = "4111"
    took: timedelta = timedelta(seconds=3)
    per_day: dict[date, int] = {date(2030, 1, 1): 1}
    note: Any = "\ud800"
    price: float = 1.5


def test_an_output_is_written_by_its_serializers_for_json():
    written = {"card": "**11", "took": 3.0, "per_day": {"2030-01-01": 1}, "note": "\ud800", "price": 1.5}
    assert answer(returning(Receipt(), Receipt)) == answer(returning(Receipt())) == {"output": written}
    assert answer(returning(["4111"], list[Masked])) == {"output": ["**11"]}
    assert answer(returning({"\ud800": 1}, dict[str, int])) == {"output": {"\ud800": 1}}


def test_an_output_is_serialized_only_once():
    class Counted(BaseModel):
        numbers: Annotated[Iterable[int], PlainSerializer(list)]

    assert answer(returning(Counted(numbers=[1, 2]), Counted)) == {"output": {"numbers": [1, 2]}}


def test_text_stays_text_where_its_annotation_allows_that():
    def kind(code: Decimal | str):
        return repr(code)

    assert answer(kind, "007") == {"output": "'007'"}


@pytest.mark.parametrize("value", [math.nan, {"a": math.inf}, Receipt(price=math.nan)])
def test_a_number_that_json_cannot_hold_fails_the_call(value):
    assert answer(returning(value, type(value)))["error"]["type"] == "agent_error"


def test_an_input_is_validated_as_json():
    class Booking(BaseModel, strict=True):
        day: date

    def book(booking: Booking):
        return booking.day.year

    def echo(text: str):
        return text

    assert answer(book, {"day": "2030-01-01"}) == {"output": 2030}
    assert "input.day" in answer(book, {"day": 5})["error"]["message"]
    assert answer(echo, "\ud800") == {"output": "\ud800"}


def test_a_generator_may_be_annotated_as_yielding_none():
    def text(_) -> Iterator[str | None]:
        yield from ("a", None, "b")

    assert answer(text) == {"output": "ab"}


def test_a_coroutine_is_awaited_under_a_plain_decorator():
    async def greet(_) -> str:
        return "hi"

    assert answer(functools.wraps(greet)(lambda input: greet(input))) == {"output": "hi"}
