"""Whatever an agent replies, its run ends, and not by the platform's fault."""

import asyncio
import gzip
import json
import os
from collections import Counter
from random import Random

import pytest
from aiohttp import web

from tests.fuzz.mutations import garbled, mutated
from tests.support import manifests

EXAMPLES = int(os.environ.get("CTXMESH_TEST_EXAMPLES", 4))
MIB = 1024 * 1024

DELEGATE = {"id": "c1", "name": "delegate_to", "arguments": {"sub_agent": "helper", "task": {"n": 1}}}
HAND_OFF = {"id": "c2", "name": "handoff_to", "arguments": {"target_agent": "helper", "summary": "So far."}}
USAGE = {"inputTokens": 3, "outputTokens": 4}
GOOD = [
    {"output": {"n": 1, "words": ["a", "b"]}, "usage": USAGE},
    {"toolCalls": [DELEGATE, {**DELEGATE, "id": "c3"}], "state": {"turn": 1}, "usage": USAGE},
    {"toolCalls": [{**HAND_OFF, "arguments": {**HAND_OFF["arguments"], "include_history": False}}]},
    {"toolCalls": [HAND_OFF, {**DELEGATE, "arguments": json.dumps(DELEGATE["arguments"])}]},
    {"error": {"type": "tool_error", "message": "It broke.", "code": "broken"}},
]
WAITS = [
    "0",
    "-1",
    "0.0",
    "nan",
    "inf",
    "1" * 400,
    "٣",
    "²",
    "soon",
    "Thu, 01 Jan 1970 00:00:00 GMT",
    "1 Jan 99999 0:0",
]


def at_rest(platform, run):
    return platform.api.get(f"/api/runs/{run['id']}?wait=60").json()


@pytest.mark.timeout(3600)
def test_a_damaged_reply_ends_its_run_and_harms_nothing_else(capped, agents, namespace):
    def reply(call):
        if sum(each.body["run"]["id"] == call.body["run"]["id"] for each in agents.calls("wild")) > 1:
            return {"output": {"n": 0, "words": []}}
        dice = Random(call.input["seed"])
        good = dice.choice(GOOD)
        body = json.dumps(mutated(dice, good)).encode()
        status = dice.choice([200] * 30 + [201, 204, 400, 404, 429, 500, 503])
        body = garbled(dice, json.dumps(good).encode()) if dice.random() < 0.15 else body
        return web.Response(status=status, body=body, headers={"Retry-After": "0"})

    schema = {"type": "object", "properties": {"n": {"type": "number"}, "words": {"type": "array"}}}
    expressions = {"sum": "steps.a.output.n + 1", "words": "steps.a.output.words.map(w, string(w))"}
    steps = [
        {"name": "a", "agentRef": "wild", "outputSchema": schema, "next": "b", "onError": "c"},
        {"name": "b", "agentRef": "helper", "input": expressions, "onError": "c"},
        {"name": "c", "agentRef": "helper", "input": {"error": "error"}},
    ]
    capped.apply(
        manifests.registry(),
        manifests.manifest("GuardrailPolicy", "pii", None, {"piiDetectors": {"builtIns": ["email", "creditCard"]}}),
        manifests.agent("wild", agents.add("wild", reply), guardrailPolicyRef="pii"),
        manifests.agent("helper", agents.add("helper")),
        manifests.team("crew", {"agentRef": "wild", "transferTo": ["helper"]}, ["helper"]),
        manifests.workflow("flow", steps),
        namespace=namespace,
    )

    def start(seed):
        if seed % 2:
            return capped.api.post("/api/workflows/flow/runs", json={"namespace": namespace, "input": {"seed": seed}})
        opened = capped.api.post("/api/conversations", json={"namespace": namespace, "team": "crew"}).json()
        return capped.api.post(f"/api/conversations/{opened['id']}/messages", json={"input": {"seed": seed}})

    outcomes = Counter()
    for run in [start(seed).json() for seed in range(50 * EXAMPLES)]:
        run = at_rest(capped, run)
        outcome = run["error"]["type"] if run["error"] else run["status"]
        assert outcome in ("succeeded", "agent_error", "tool_error"), (run, capped.logs())
        assert capped.api.get(f"/api/runs/{run['id']}/events").is_success
        outcomes[outcome] += 1
    assert min(outcomes["succeeded"], outcomes["agent_error"]) > 10
    assert "Traceback" not in capped.logs()


def sends(body, **options):
    return lambda call: web.Response(body=body, **options)


def streams(chunk, pause):
    async def handler(call):
        response = web.StreamResponse()
        await response.prepare(call.request)
        while True:
            await response.write(chunk)
            await asyncio.sleep(pause)

    return handler


def raw(data):
    async def handler(call):
        call.request.transport.write(data)
        call.request.transport.close()
        return web.Response()

    return handler


BOMB = gzip.compress(b" " * 16 * MIB) * 64
HOSTILE = {
    "too large": (sends(b'{"output": "%b"}' % (b"a" * 4 * MIB)), "agent_error", "4 MiB"),
    "endless": (streams(b" " * 65536, 0), "agent_error", "4 MiB"),
    "a gibibyte, compressed": (sends(BOMB, headers={"Content-Encoding": "gzip"}), "agent_error", ""),
    "too deep": (sends(b'{"output": %b}' % (b"[" * 101 + b"]" * 101)), "agent_error", "100 levels"),
    "far too deep": (sends(b"[" * 4 * MIB), "agent_error", "100 levels"),
    "a number without end": (sends(b'{"output": %b}' % (b"9" * MIB)), "agent_error", "JSON"),
    "too many tool calls": (lambda call: {"toolCalls": [DELEGATE] * 1025}, "agent_error", "1,024"),
    "tool calls for ever": (lambda call: {"toolCalls": [DELEGATE]}, "budget_exceeded", "maxTurns"),
    "a byte at a time": (streams(b" ", 0.05), "timeout", "in time|timeout"),
    "not HTTP": (raw(b"\0\xff nonsense\r\n\r\n"), "agent_error", "HTTP"),
    "cut short": (raw(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"output": 1}'), "agent_error", "HTTP"),
    "endless headers": (raw(b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 100_000), "agent_error", "HTTP"),
    "a redirect to itself": (sends(b"", status=307, headers={"Location": "invoke"}), "agent_error", "307"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_reply_past_a_limit_fails_its_run_and_names_the_limit(capped, agents, namespace, name):
    handler, type, words = HOSTILE[name]
    patience = {"timeoutSeconds": 1 if type == "timeout" else 50, "unavailableSeconds": 0}
    agent = manifests.agent("wild", agents.add("wild", handler), **patience)
    capped.apply(agent, namespace=namespace)
    run = at_rest(capped, capped.api.post("/api/runs", json={"namespace": namespace, "agent": "wild"}).json())
    assert run["error"]["type"] == type
    assert any(each in run["error"]["message"] for each in words.split("|"))
    assert capped.workers[0].running


def test_any_retry_after_leads_to_another_call_or_a_timeout(capped, agents, namespace):
    endpoint = agents.add("wild", lambda call: web.Response(status=429, headers={"Retry-After": call.input}))
    capped.apply(manifests.agent("wild", endpoint, timeoutSeconds=1), namespace=namespace)
    runs = [capped.api.post("/api/runs", json={"namespace": namespace, "agent": "wild", "input": w}) for w in WAITS]
    assert {at_rest(capped, run.json())["status"] for run in runs} == {"expired"}
