"""Synchronous hops, through real launchers."""

import asyncio
import hashlib
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import aiohttp
import pytest
from aiohttp import web

from ctxmesh import limits
from ctxmesh.client import Client
from tests.support import manifests
from tests.support.agents import hang
from tests.support.mesh import claims, refusal
from tests.support.teams import stored_anywhere
from tests.support.waiting import eventually


def test_a_hop_brings_the_payload_and_an_envelope_that_the_platform_stamped(mesh):
    run, call = mesh.open(role="orchestrator")
    payload = {"text": "naïve \0 ☕", "senderAgentId": "someone/else"}
    response = mesh.hop(call, "b", payload)

    assert (response.status_code, response.json()) == (200, {"output": payload})
    [arrived] = mesh.calls("b")
    assert arrived.body == {"input": payload, "run": {**call.body["run"], "operationId": ANY}}
    envelope = claims(arrived.headers["X-A2A-Envelope"])
    assert (
        envelope.items()
        >= {
            "traceId": run.trace_id,
            "registryId": mesh.id("main"),
            "conversationId": None,
            "messageId": arrived.headers["Idempotency-Key"],
            "senderAgentId": mesh.id("a"),
            "receiverAgentId": mesh.id("b"),
            "role": "orchestrator",
            "depth": 1,
            "path": [mesh.id("a")],
            "budgetRemaining": 31,
            "digest": hashlib.sha256(asyncio.run(arrived.request.read())).hexdigest(),
        }.items()
    )
    about = {"from": "a", "to": "b", "mode": "sync", "depth": 1, "budgetRemaining": 31}
    assert mesh.events(run, "hop") == [{**about, "allowed": True, "messageId": envelope["messageId"]}]
    assert len(mesh.sdk.tree(run.id)) == 1


def test_a_chain_deepens_and_each_callee_gets_a_narrower_token_that_cannot_complete(mesh):
    mesh.forward("b", "c", scopes=["read", "admin"])
    token = mesh.platform.token(mesh.namespace, mesh.namespace, "runner", ["read", "write"])
    with Client(mesh.platform.url, token, mesh.namespace) as runner:
        run, call = mesh.open(start=lambda: runner.start_agent("a", "go"))

    assert mesh.hop(call, "b").json() == {"output": [200, {"output": "hello"}]}
    [last] = mesh.calls("c")
    envelope, token = claims(last.headers["X-A2A-Envelope"]), claims(last.headers["Authorization"])
    assert (envelope["depth"], envelope["path"], envelope["budgetRemaining"]) == (2, [mesh.id("a"), mesh.id("b")], 30)
    assert (token["sub"], token["aud"], token["scope"]) == (mesh.namespace, mesh.id("c"), "read")
    assert token["act"] == {"sub": mesh.id("c"), "act": {"sub": mesh.id("b"), "act": {"sub": mesh.id("a")}}}
    issued = [claims(each.headers["Authorization"]) for each in (call, *mesh.calls("b"), last)]
    assert ({each["iss"] for each in issued}, len({each["jti"] for each in issued})) == ({mesh.platform.url}, 3)
    assert refusal(mesh.complete(last, {"output": "mine"})) == (403, "forbidden")
    assert not mesh.sdk.run(run.id).is_final


def test_trace_context_is_passed_on_within_the_runs_trace(mesh):
    run, call = mesh.open()
    own_span = f"00-{run.trace_id}-{'1' * 16}-01"
    mesh.hop(call, "b", headers={"traceparent": own_span, "tracestate": "vendor=1"})
    mesh.hop(call, "b", headers={"traceparent": f"00-{'2' * 32}-{'1' * 16}-01"})

    inside, outside = mesh.calls("b")
    assert (inside.headers["traceparent"], inside.headers["tracestate"]) == (own_span, "vendor=1")
    assert outside.headers["traceparent"] == call.headers["traceparent"]


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(
    ("target", "callee", "rules", "expected"),
    [
        ("nobody", {}, {}, (404, "unknown_target")),
        ("elsewhere/b", {}, {}, (403, "cross_registry_denied")),
        ("b", {"registry": "other"}, {}, (403, "cross_registry_denied")),
        ("b", {"registry": None}, {}, (403, "cross_registry_denied")),
        ("b", {}, {"rolePolicy": [{"from": "worker", "to": ["reviewer"]}]}, (403, "role_denied")),
        ("b", {"allowedCallers": ["c"]}, {}, (403, "caller_not_allowed")),
        ("a", {}, {}, (403, "cycle_detected")),
    ],
)
def test_a_refused_hop_reaches_nobody_spends_nothing_and_is_an_event(mesh, mode, target, callee, rules, expected):
    mesh.registry(**rules)
    mesh.registry("other")
    mesh.agent("b", **callee)
    mesh.agent("c", role="reviewer")
    run, call = mesh.open()

    assert refusal(mesh.hop(call, target, mode=mode)) == expected
    assert mesh.hop(call, mesh.id("c")).status_code == 200
    refused, allowed = mesh.events(run, "hop")
    assert (refused["allowed"], refused["to"], refused["code"]) == (False, target, expected[1])
    assert (allowed["budgetRemaining"], mesh.calls("b")) == (31, [])


@pytest.mark.parametrize(("onward", "code"), [("c", "depth_exceeded"), ("a", "cycle_detected")])
def test_a_chain_is_bounded(mesh, onward, code):
    mesh.registry(guards={"maxDepth": 1})
    mesh.forward("b", onward)
    run, call = mesh.open()

    status, body = mesh.hop(call, "b").json()["output"]
    assert (status, body["error"]["code"]) == (403, code)
    assert [(each["from"], each["allowed"]) for each in mesh.events(run, "hop")] == [("a", True), ("b", False)]


def test_a_delegate_cannot_hop_back_and_its_first_hop_has_depth_one(mesh):
    mesh.agent("b", lambda call: {"toolCalls": [{"id": "1", "name": "delegate_to", "arguments": arguments}]})
    arguments = {"sub_agent": "a", "task": "go"}
    mesh.sdk.apply([manifests.team("crew", "b", ["a"])])
    _, call = mesh.open(start=lambda: mesh.sdk.start_team("crew", "go"))
    mesh.sdk.delete("agentteams", "crew")

    assert refusal(mesh.hop(call, "b")) == (403, "cycle_detected")
    mesh.hop(call, "c")
    envelope = claims(mesh.calls("c")[0].headers["X-A2A-Envelope"])
    assert (envelope["depth"], envelope["path"]) == (1, [mesh.id("b"), mesh.id("a")])


def test_parallel_branches_share_the_budget_exactly(mesh):
    mesh.registry(guards={"hopBudget": 10})

    def four_at_once(call):
        with ThreadPoolExecutor(4) as pool:
            return {"output": list(pool.map(lambda _: mesh.hop(call, "b").status_code, range(4)))}

    mesh.agent("a", four_at_once)
    steps = [
        {"name": "all", "map": {"over": "input", "as": "item", "do": "one", "parallelism": 4}},
        {"name": "one", "agentRef": "a"},
    ]
    run = mesh.sdk.start_workflow({"registryRef": "main", "steps": steps}, [1, 2, 3, 4])

    statuses = [status for branch in mesh.sdk.wait(run.id, 60).result() for status in branch]
    assert sorted(statuses) == [200] * 10 + [429] * 6
    assert len(mesh.calls("b")) == 10
    assert sorted(each["budgetRemaining"] for each in mesh.events(run, "hop") if each["allowed"]) == list(range(10))


def test_a_conversation_has_one_budget_for_all_its_turns(mesh):
    mesh.registry(guards={"hopBudget": 1})
    mesh.forward("a", "b")

    def say(conversation):
        return mesh.sdk.answer(mesh.sdk.send(conversation.id, "hi").id, 60).result()

    first, second = (mesh.sdk.start_conversation(agent="a") for _ in range(2))
    assert say(first)[0] == 200
    status, body = say(first)
    assert (status, body["error"]["code"]) == (429, "budget_exceeded")
    assert say(second)[0] == 200
    assert [each.headers["X-Conversation-Id"] for each in mesh.calls("b")] == [first.id, second.id]


def test_a_callees_tokens_count_toward_the_run(mesh):
    mesh.agent("b", lambda call: {"output": 1, "usage": {"inputTokens": 7, "outputTokens": 5.0}})
    spec = {"registryRef": "main", "budget": {"maxTokens": 12}, "steps": [{"name": "one", "agentRef": "a"}]}
    run, call = mesh.open(start=lambda: mesh.sdk.start_workflow(spec, {}))

    assert mesh.hop(call, "b").status_code == 200
    assert mesh.sdk.run(run.id).usage.as_json() == {
        "inputTokens": 7,
        "outputTokens": 5,
        "cachedInputTokens": 0,
        "costUsd": None,
    }
    assert refusal(mesh.hop(call, "b")) == (429, "budget_exceeded")


def test_a_token_opens_the_mesh_only_for_its_own_agent_while_its_call_is_open(mesh):
    _, call = mesh.open()
    assert refusal(mesh.hop(call, "c", by="b")) == (401, "unauthenticated")
    for other in ("", f"Bearer {mesh.platform.env['CTXMESH_TOKEN']}", f"Bearer {call.headers['X-A2A-Envelope']}"):
        assert refusal(mesh.hop(call, "c", headers={"Authorization": other})) == (401, "unauthenticated")
    assert mesh.hop(call, "b").status_code == 200

    mesh.complete(call, {"output": "done"})
    assert refusal(mesh.hop(call, "c")) == (401, "unauthenticated")
    assert refusal(mesh.hop(mesh.calls("b")[0], "c", by="b")) == (401, "unauthenticated")
    assert mesh.calls("c") == []


@pytest.mark.parametrize("callee", ["b", "bare"])
@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (lambda: web.Response(status=202), "mode=async"),
        (lambda: {"toolCalls": [{"id": "1", "name": "x"}]}, "mode=async"),
        (lambda: web.Response(text="plain", headers={"Content-Encoding": "gzip"}), "not encoded"),
        (lambda: web.Response(status=500, text="private"), "status 500"),
        (lambda: web.Response(status=307, headers={"Location": "/c/invoke"}), "status 307"),
        (lambda: web.Response(text="<html>"), "not valid JSON"),
        (lambda: {"answer": 1}, "neither"),
        (lambda: {"output": "x" * limits.PAYLOAD_BYTES}, "4 MiB"),
    ],
)
def test_a_reply_that_is_no_answer_is_an_upstream_failure_and_is_not_asked_for_again(mesh, callee, reply, says):
    mesh.agent(callee, lambda call: reply())
    run, call = mesh.open()

    response = mesh.hop(call, callee)
    assert refusal(response) == (502, "upstream_failure")
    assert says in response.json()["error"]["message"]
    [hop], [failure] = mesh.events(run, "hop"), mesh.events(run, "hop_failed")
    assert (failure["messageId"], failure["code"]) == (hop["messageId"], "upstream_failure")
    assert len(mesh.calls(callee)) == 1


@pytest.mark.parametrize("status", [500, 503])
def test_a_callees_typed_error_comes_back(mesh, status):
    error = {"error": {"type": "tool_error", "message": "No tea."}}
    mesh.agent("b", lambda call: web.json_response(error, status=status))
    response = mesh.hop(mesh.open()[1], "b")
    assert (response.status_code, response.json()) == (status, error)
    assert len(mesh.calls("b")) == 1


def cut_off(call):
    call.request.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    return {}


@pytest.mark.parametrize("callee", ["b", "bare"])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (cut_off, "agent_unavailable"),
        (lambda call: web.Response(status=502, text="<html>"), "agent_unavailable"),
        (lambda call: web.json_response({"error": {"type": "rate_limit_error"}}, status=429), "agent_busy"),
    ],
)
def test_a_hop_is_delivered_again_under_its_key_after_a_passing_outage(mesh, callee, fault, reason):
    mesh.agent(callee, lambda call: fault(call) if len(mesh.calls(callee)) == 1 else {"output": "back"})
    run, call = mesh.open()

    assert mesh.hop(call, callee).json() == {"output": "back"}
    [hop], [redelivery] = mesh.events(run, "hop"), mesh.events(run, "redelivery")
    assert [each.headers["Idempotency-Key"] for each in mesh.calls(callee)] == [hop["messageId"]] * 2
    assert (redelivery["messageId"], redelivery["reason"]) == (hop["messageId"], reason)
    assert mesh.events(run, "hop_failed") == []


@pytest.mark.parametrize("limit", [{"unavailableSeconds": 1}, {"timeoutSeconds": 1}])
def test_a_hop_waits_for_its_callee_no_longer_than_either_limit(mesh, dead_end, limit):
    mesh.agent("away", endpoint=dead_end, **{"unavailableSeconds": 3600, "timeoutSeconds": 3600, **limit})
    assert refusal(mesh.hop(mesh.open()[1], "away")) == (502, "upstream_failure")


def test_a_callee_that_asks_for_more_time_than_the_hop_has_is_not_waited_for(mesh):
    mesh.agent("b", lambda call: web.Response(status=429, headers={"Retry-After": "120"}))
    response = mesh.hop(mesh.open()[1], "b")
    assert (refusal(response), response.headers["Retry-After"]) == ((502, "upstream_failure"), "120")
    assert ("busy" in response.text, len(mesh.calls("b"))) == (True, 1)


def test_each_delivery_follows_todays_endpoint_and_rules(mesh, dead_end):
    run, call = mesh.open()

    def answer_after(**change):
        mesh.agent("away", endpoint=dead_end)
        earlier = len(mesh.events(run, "redelivery"))
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(mesh.hop, call, "away")
            eventually(lambda: len(mesh.events(run, "redelivery")) > earlier)
            mesh.agent("away", **change)
        return waiting.result()

    assert answer_after().json() == {"output": "hello"}
    assert refusal(answer_after(allowedCallers=["c"])) == (403, "caller_not_allowed")


def test_waiting_hops_hold_no_thread_connection_or_lock(mesh):
    count, everyone = 30, threading.Barrier(30)  # several times the API's threads and connections
    mesh.agent("bare", lambda call: {"output": everyone.wait(60)})
    _, call = mesh.open()
    with ThreadPoolExecutor(count) as pool:
        outputs = pool.map(lambda _: mesh.hop(call, "bare").json()["output"], range(count))
    assert sorted(outputs) == list(range(count))


def test_a_callee_that_is_away_slow_or_hosted_is_an_upstream_failure(mesh, dead_end):
    mesh.agent("away", endpoint=dead_end, unavailableSeconds=0)
    mesh.agent("b", hang, timeoutSeconds=2)
    mesh.sdk.apply([manifests.agent("hosted", model={"routeRef": "default"})])
    _, call = mesh.open()

    for target, says in [("away", "Cannot connect"), ("b", "did not answer"), ("hosted", "mode=async")]:
        response = mesh.hop(call, target)
        assert (refusal(response), says in response.text) == ((502, "upstream_failure"), True)
    eventually(lambda: mesh.calls("b")[0].aborted)


def test_a_bad_payload_is_refused_and_one_at_the_limit_passes(mesh):
    mesh.agent("b", lambda call: {"output": len(call.input)})
    run, call = mesh.open()
    fits = limits.PAYLOAD_BYTES - 2

    assert mesh.hop(call, "b", "x" * fits).json() == {"output": fits}
    assert refusal(mesh.hop(call, "b", "x" * (fits + 1))) == (413, "too_large")
    assert refusal(mesh.hop(call, "b", content=iter([b" " * fits, b"123"]))) == (413, "too_large")
    for bad in (b"", b"{", b"NaN", b"\xff", b"[" * 200 + b"]" * 200):
        assert refusal(mesh.hop(call, "b", content=bad)) == (422, "invalid")
    assert [each.get("code") for each in mesh.events(run, "hop")] == [None] + ["too_large"] * 2 + ["invalid"] * 5
    assert refusal(mesh.hop(call, "b", mode="later")) == (422, "invalid")
    for target in ("%00", "%ff", "a%0Ab", "x" * 5000, "{b}"):
        assert 400 <= refusal(mesh.hop(call, target))[0] < 500
    assert mesh.hop(call, "b", content=rb'"\ud800"').json() == {"output": 1}


def policy(*rules, **spec):
    return manifests.manifest("GuardrailPolicy", "screen", None, {"patternDenylist": list(rules), **spec})


# The second would match the first one's mark, if an answer were screened twice.
RULES = [{"name": "pin", "pattern": r"\d{4}", "action": "redact"}, {"name": "shout", "pattern": "[A-Z]{8}"}]


@pytest.mark.parametrize("callee", ["b", "bare"])
def test_the_callees_guardrails_apply_both_ways(mesh, callee):
    replies = {"shout": {"output": "AAAAAAAA"}, "fail": {"error": {"type": "tool_error", "message": "pin 5678"}}}
    mesh.sdk.apply([policy(*RULES)])
    mesh.agent(
        callee, lambda call: replies.get(call.input, {"output": "5678", "x": "5678"}), guardrailPolicyRef="screen"
    )
    run, call = mesh.open()

    assert mesh.hop(call, callee, "pin 1234").json() == {"output": "[REDACTED:pin]"}
    assert refusal(mesh.hop(call, callee, "BBBBBBBB")) == (403, "guardrail_denied")
    assert refusal(mesh.hop(call, callee, "shout")) == (403, "guardrail_denied")
    assert mesh.hop(call, callee, "fail").json()["error"]["message"] == "pin [REDACTED:pin]"
    assert [each.input for each in mesh.calls(callee)] == ["pin [REDACTED:pin]", "shout", "fail"]
    assert [(each["agent"], each["stage"], each["rule"]) for each in mesh.events(run, "guardrail")] == [
        (callee, "input", "pin"),
        (callee, "output", "pin"),
        (callee, "input", "shout"),
        (callee, "output", "shout"),
        (callee, "output", "pin"),
    ]


@pytest.mark.parametrize("callee", ["b", "bare"])
def test_a_caller_that_goes_around_its_launcher_gets_the_screened_answer_and_nothing_else(mesh, callee):
    mesh.sdk.apply([policy({"name": "pin", "pattern": r"pin \d+", "action": "redact"})])
    mesh.agent(
        callee, lambda call: {"output": ["pin 5678", call.headers["Authorization"]]}, guardrailPolicyRef="screen"
    )
    run, call = mesh.open()

    body = {"output": ["[REDACTED:pin]", "Bearer …"]}
    assert mesh.hop_directly(call, callee).json() == {"status": 200, "body": body, "retryAfter": None}
    assert [each["rule"] for each in mesh.events(run, "guardrail")] == ["pin"]


def test_asking_again_spends_a_hop_and_shares_a_key_only_with_the_very_same_request(mesh):
    mesh.registry(guards={"hopBudget": 4})
    _, call = mesh.open()
    for payload, nonce in [(1, "x"), (1, "x"), (2, "x"), (1, "y")]:
        mesh.hop_directly(call, "b", payload, nonce=nonce)
    assert refusal(mesh.hop_directly(call, "b", 1, nonce="x")) == (429, "budget_exceeded")
    first, again, *others = [each.headers["Idempotency-Key"] for each in mesh.calls("b")]

    _, call_of_another_run = mesh.open()
    mesh.hop_directly(call_of_another_run, "b", 1, nonce="x")
    assert first == again
    assert len({first, *others, mesh.calls("b")[-1].headers["Idempotency-Key"]}) == 4


def test_the_same_hop_is_the_same_operation_all_down_its_chain_unless_it_is_another_occurrence(mesh):
    mesh.forward("b", "c")
    _, call = mesh.open()
    for target in ("b", "b", "b?occurrence=2"):
        assert mesh.hop(call, target).status_code == 200
    assert refusal(mesh.hop(call, "b?occurrence=first")) == (422, "invalid")

    seen = [[each.body["run"]["operationId"] for each in mesh.calls(name)] for name in "bc"]
    assert [first == again != second for first, again, second in seen] == [True, True]
    assert len({call.body["run"]["operationId"], *seen[0], *seen[1]}) == 5


def test_what_a_busy_callee_has_spent_counts(mesh):
    replies = iter([web.json_response({"usage": {"costUsd": 2}}, status=429), {"output": 1, "usage": {"costUsd": 1}}])
    mesh.agent("b", lambda call: next(replies))
    run, call = mesh.open()
    assert mesh.hop(call, "b").json()["output"] == 1
    assert mesh.sdk.run(run.id).usage.cost_usd == 3


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_external_agent_answers_but_starts_nothing(mesh, mode):
    run, call = mesh.open(external=True)
    for target in ("b", "nobody"):
        assert refusal(mesh.hop(call, target, mode=mode)) == (403, "caller_not_allowed")
    assert mesh.complete(call, {"output": "done"}).json()["status"] == "succeeded"
    assert ([each["allowed"] for each in mesh.events(run, "hop")], mesh.calls("b")) == ([False, False], [])


def test_an_external_callee_cannot_hop_on(mesh):
    mesh.forward("b", "c", external=True)
    status, body = mesh.hop(mesh.open()[1], "b").json()["output"]
    assert (status, body["error"]["code"], mesh.calls("c")) == (403, "caller_not_allowed", [])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_senders_output_guardrail_screens_all_that_it_sends_before_anything_is_stored(mesh, mode):
    mark = secrets.token_hex(8)
    key, pin = f"key-{mark}", f"pin-{mark}"
    rules = [{"name": "key", "pattern": r"key-\w+"}, {"name": "pin", "pattern": r"pin-\w+", "action": "redact"}]
    mesh.sdk.apply([policy(*({**each, "appliesTo": "output"} for each in rules))])
    run, call = mesh.open(guardrailPolicyRef="screen")

    assert refusal(mesh.hop(call, "b", {"note": key}, mode=mode)) == (403, "guardrail_denied")
    assert mesh.hop(call, "b", pin, mode=mode, headers={"baggage": f"note={pin}"}).is_success
    assert [refusal(mesh.hop(call, each, mode=mode)) for each in (key, pin)] == [(404, "unknown_target")] * 2

    [arrived] = eventually(lambda: mesh.calls("b"))
    assert (arrived.input, arrived.headers.get("baggage")) == ("[REDACTED:pin]", None)
    hits = [(each["agent"], each["stage"], each["rule"]) for each in mesh.events(run, "guardrail")]
    assert hits == [("a", "output", "key"), ("a", "output", "pin")]
    assert mesh.events(run, "hop")[1]["budgetRemaining"] == 31
    assert stored_anywhere(mesh.platform, mark) == []


def test_a_hops_callee_is_held_to_its_own_output_guardrail_when_it_hops_on(mesh):
    mesh.sdk.apply([policy({"name": "greeting", "pattern": "hello", "appliesTo": "output"})])
    mesh.forward("b", "c", guardrailPolicyRef="screen")
    status, body = mesh.hop(mesh.open()[1], "b").json()["output"]
    assert (status, body["error"]["code"], mesh.calls("c")) == (403, "guardrail_denied", [])


def test_a_missing_guardrail_policy_fails_closed(mesh):
    mesh.agent("b", guardrailPolicyRef="missing")
    assert refusal(mesh.hop(mesh.open()[1], "b")) == (403, "guardrail_denied")
    assert mesh.calls("b") == []


def test_the_longest_lists_still_fit_a_header(mesh):
    roles = [f"role-{n:058}" for n in range(64)]
    mesh.registry(roles=roles, rolePolicy=[{"from": role, "to": roles} for role in roles])
    mesh.agent("bare", role=roles[1], allowedCallers=["a", *(f"agent-{n:057}" for n in range(999))])

    assert mesh.hop(mesh.open(role=roles[0])[1], "bare").status_code == 200
    assert len(mesh.calls("bare")[0].headers["X-A2A-Envelope"]) < 2048


def test_cancelling_the_run_hangs_up_on_the_whole_chain(mesh):
    async def ask(call):
        async with aiohttp.ClientSession(headers={"Authorization": call.headers["Authorization"]}) as session:
            await session.post(f"{mesh.launchers['a'].outbound}/a2a/b", json=1)

    mesh.agent("a", ask)
    mesh.agent("b", hang)
    run = mesh.sdk.start_agent("a", "go")
    [inner] = eventually(lambda: mesh.calls("b"))
    mesh.sdk.cancel(run.id)
    eventually(lambda: inner.aborted)
