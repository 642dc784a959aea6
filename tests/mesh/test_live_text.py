"""Agents that stream their replies, called directly and through launchers."""

import asyncio
import threading

import pytest
from aiohttp import web

from ctxmesh import ndjson
from tests.support.manifests import manifest

HELLO = [ndjson.delta("Hel"), ndjson.delta("lo"), ndjson.line({"output": "Hello", "usage": {"outputTokens": 2}})]

both_ways = pytest.mark.parametrize("name", ["direct", "a"], ids=["directly", "through a launcher"])


def streaming(*deliveries):
    """A handler that plays the next script. Bytes are sent, an event is waited for, and None drops the connection."""
    scripts = iter(deliveries)

    async def handler(call):
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson; charset=utf-8"})
        await response.prepare(call.request)
        for each in next(scripts):
            if isinstance(each, bytes):
                await response.write(each)
            elif each is None:
                call.request.transport.close()
            else:
                await asyncio.to_thread(each.wait, 30)
        return response

    return handler


@both_ways
def test_text_is_live_before_the_reply_also_for_a_reader_who_comes_late(mesh, name):
    seen = threading.Event()
    asking = [ndjson.line({"toolCalls": [{"id": "1", "name": "unknown", "arguments": {}}]})]
    mesh.agent(name, streaming(asking, asking, [HELLO[0], seen, *HELLO[1:]]))
    run = mesh.sdk.start_agent(name, "go")

    early, late = ((each.data for each in mesh.sdk.stream(run.id) if each.type == "delta") for _ in range(2))
    assert next(early) == next(late) == {"agent": name, "turn": 3, "offset": 0, "text": "Hel"}
    seen.set()

    assert list(early) == list(late) == [{"agent": name, "turn": 3, "offset": 3, "text": "lo"}]
    run = mesh.sdk.wait(run.id)
    assert (run.output, run.usage.output_tokens) == ("Hello", 2)


def test_no_text_is_live_from_an_agent_with_an_output_guardrail(mesh):
    listening = threading.Event()
    mesh.sdk.apply([manifest("GuardrailPolicy", "careful", None, {"piiDetectors": {"builtIns": ["email"]}})])
    script = [listening, ndjson.delta("ann@exa"), ndjson.delta("mple.org"), ndjson.line({"output": "ann@example.org"})]
    mesh.agent("a", streaming(script), guardrailPolicyRef="careful")
    run = mesh.sdk.start_agent("a", "go")
    events = mesh.sdk.stream(run.id)
    next(events)
    listening.set()

    assert "delta" not in {each.type for each in events}
    assert mesh.sdk.wait(run.id).output == "[REDACTED:email]"


@both_ways
def test_a_stream_that_breaks_off_is_delivered_again_and_a_malformed_one_fails(mesh, name):
    mesh.agent(name, streaming([HELLO[0], None], HELLO[:2], HELLO, [HELLO[0], b"Traceback\n"]))

    assert mesh.sdk.wait(mesh.sdk.start_agent(name, "go").id).result() == "Hello"
    assert len({call.headers["Idempotency-Key"] for call in mesh.calls(name)}) == 1
    error = mesh.sdk.wait(mesh.sdk.start_agent(name, "go").id).error
    assert (error.type, "has a line that is not valid JSON" in error.message) == ("agent_error", True)


def test_a_hop_to_an_agent_that_streams_gives_its_reply(mesh):
    mesh.agent("b", streaming(HELLO))
    mesh.forward("a", "b")

    status, body = mesh.sdk.wait(mesh.sdk.start_agent("a", "go").id).result()

    assert (status, body["output"]) == (200, "Hello")
