"""The agent protocol: what a call carries, and what each sort of reply does to its run."""

import asyncio
import json
from uuid import UUID

import pytest
from aiohttp import web

from apps.devtools.stack.asgi import served
from ctxmesh import kit, limits
from tests.support import manifests
from tests.support.agents import hang
from tests.support.stage import failing, fan, step
from tests.support.teams import stored_anywhere
from tests.support.waiting import eventually

NUMBERED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def raw(body, status=200, **headers):
    return lambda call: web.Response(body=body, status=status, headers=headers)


def test_a_call_carries_its_run_its_schema_and_the_callers_trace(stage):
    stage.workflow([step("a", outputSchema=NUMBERED)])
    headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    run = stage.rest(
        stage.post("/api/workflows/flow/runs", headers=headers, input={"n": 1}, conversationId="c7").json()
    )
    [call], [child] = stage.calls("echo"), stage.children(run)
    lineage = {"id": child["id"], "rootRunId": run["id"], "parentRunId": run["id"], "spawnDepth": 1}
    assert UUID(call.body["run"].pop("operationId"))
    assert call.body == {"input": {"n": 1}, "run": lineage, "outputSchema": NUMBERED}
    assert call.headers["traceparent"].split("-")[1] == run["traceId"] == "ab" * 16
    assert call.headers["X-Conversation-Id"] == "c7"


@pytest.mark.parametrize(
    ("handler", "type", "cause"),
    [
        (failing("tool_error"), "tool_error", "It broke."),
        (failing("meltdown"), "agent_error", "It broke."),
        (raw(b'{"error": {"type": "timeout", "message": "Upstream."}}', 504), "timeout", "Upstream."),
        (raw(b"<h1>Oops</h1>", 500), "agent_error", "500"),
        (raw(b"<h1>Hello</h1>"), "agent_error", "not valid JSON"),
        (raw(b"[1]"), "agent_error", "not a JSON object"),
        (raw(b"{}"), "agent_error", "none of output"),
        (raw(b'{"output": NaN}'), "agent_error", "finite"),
        (raw(b'{"output": %b}' % (b"[" * 101 + b"]" * 101)), "agent_error", "100 levels"),
        (raw(b'{"output": "%b"}' % (b"x" * limits.PAYLOAD_BYTES)), "agent_error", "4 MiB"),
        (lambda call: {"output": {"n": "one"}}, "agent_error", "output.n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_fails_its_run_and_names_the_cause(stage, handler, type, cause):
    run = stage.answer_of(handler, runtime={"outputSchema": NUMBERED})
    assert (run["status"], run["error"]["type"]) == ("failed", type)
    assert cause in run["error"]["message"]


def test_a_redirect_is_not_followed(stage):
    run = stage.answer_of(raw(b"", 307, Location=f"{stage.agents.url}/echo/invoke"))
    assert (run["error"]["type"], stage.calls("echo")) == ("agent_error", [])


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_agent_is_called_again_when_it_says_at_no_cost(stage, status):
    busy = raw(b"", status, **{"Retry-After": "1"})
    stage.agent("busy", lambda call: busy(call) if len(stage.agents.calls("busy")) == 1 else {"output": 1})
    run = stage.run([step("a", "busy")])
    first, second = stage.calls("busy")
    assert (run["output"], len(stage.children(run))) == (1, 1)
    assert second.at - first.at >= 1
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]


async def drip(call):
    response = web.StreamResponse()
    await response.prepare(call.request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("handler", [hang, drip, raw(b"", 429), raw(b"", 503, **{"Retry-After": "9999"})])
def test_the_deadline_covers_the_whole_call(stage, handler):
    run = stage.answer_of(handler, timeoutSeconds=1)
    assert (run["status"], run["error"]["type"]) == ("expired", "timeout")
    eventually(lambda: all(call.finished for call in stage.calls("solo")))


def test_any_string_is_stored_and_returned_unchanged(stage):
    odd = {"nul\0": "a\0b", "lone": "\ud800", "emoji": "🦉", "quote": "'\"\\ %s %(x)s", "big": 10**30}
    stage.agent("broken", failing(message="nul \0 and \udfff"))
    last = step("c", input={"all": "steps.fan.output", "why": "error.message"})
    stage.workflow([step("a", "broken", onError="fan"), fan(join="c"), step("body"), last])
    body = json.dumps({"namespace": stage.namespace, "input": {"items": [odd]}})
    run = stage.rest(stage.api.post("/api/workflows/flow/runs", content=body).json())
    assert (run["input"], run["output"]) == ({"items": [odd]}, {"all": [odd], "why": "nul \0 and \udfff"})


def test_a_large_output_passes_through_and_a_map_of_them_names_the_limit(stage):
    text = "x" * (3 * 1024 * 1024)
    stage.agent("large", lambda call: {"output": text})
    assert stage.run([step("a", "large", next="b"), step("b", input={"t": "steps.a.output"})])["output"] == {"t": text}
    assert "4 MiB" in stage.run([fan(), step("body", "large")], {"items": [1, 2]})["error"]["message"]


def test_an_agent_with_a_secret_gets_that_and_no_run_token(stage):
    def picky(call):
        if call.input == "later":
            return web.Response(status=202)
        return web.json_response({"error": {"message": f"Bad: {call.headers['Authorization']}"}}, status=401)

    assert "$CTXMESH_SECRETS_DIR" in stage.answer_of(picky, secretRef="key")["error"]["message"]
    stage.secret("key", "s3cret")
    assert stage.answer_of(picky, secretRef="key")["error"]["message"].endswith("401: Bad: Bearer …")
    assert "no run token" in stage.answer_of(picky, "later", secretRef="key")["error"]["message"]
    assert [call.headers["Authorization"] for call in stage.calls("solo")] == ["Bearer s3cret"] * 2


@pytest.mark.parametrize("status", [401, 503])
def test_a_run_token_that_an_error_quotes_is_not_stored(stage, status):
    def quoting(call):
        message = f"Cannot verify {call.headers['Authorization']}"
        return web.json_response({"error": {"message": message}}, status=status)

    run = stage.answer_of(quoting, timeoutSeconds=2)
    assert run["error"]["message"].endswith("Cannot verify Bearer …")
    assert not stored_anywhere(stage.platform, stage.calls("solo")[0].headers["Authorization"])


@pytest.mark.parametrize("pieces", [[], ["Let me see."]], ids=["before any text", "while it streams"])
def test_what_a_kit_agent_has_spent_when_it_turns_busy_counts(stage, pieces):
    is_busy = iter([True, False])

    @kit.agent
    def writer(input, call: kit.Call):
        call.spend(cost_usd=1)
        yield from pieces
        if next(is_busy):
            raise kit.Busy(0)
        yield kit.Output("done")

    with served(writer) as url:
        stage.apply(manifests.agent("writer", url))
        run = stage.rest(stage.start_agent("writer"))
    assert (run["output"], run["usage"]["costUsd"]) == ("done", 2)


def test_a_hop_to_an_agent_with_a_secret_brings_that_and_no_run_token(stage):
    stage.agent("keyed", secretRef="key")
    stage.agent("sender", hang)
    run = stage.start_agent("sender")
    headers = {"Authorization": stage.calls("sender", 1)[0].headers["Authorization"]}
    assert "mode=async" in stage.api.post("/api/mesh/hops?target=keyed", json="hi", headers=headers).text
    stage.secret("key", "s3cret")
    assert stage.api.post("/api/mesh/hops?target=keyed", json="hi", headers=headers).status_code == 200
    assert [call.headers["Authorization"] for call in stage.calls("keyed")] == ["Bearer s3cret"]
    stage.cancel(run)
