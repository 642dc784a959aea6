"""Hops and messages in a Sandbox meet the rules that they meet in production."""

from contextlib import suppress
from itertools import cycle

import pytest

from ctxmesh import Refusal
from ctxmesh.kit import Busy, Failed, Later, agent
from ctxmesh.testing import Sandbox
from tests.support import manifests

GUARDED = {"guardrailPolicyRef": "keys"}
KEYS = {"patternDenylist": [{"name": "key", "pattern": "sk-[a-z]+"}]}


def asking(input, call):
    """Pass the payload along a chain of peers, and give the code of a refusal as the output."""
    peer, *rest = input["via"]
    try:
        return call.ask(peer, {**input, "via": rest} if rest else input.get("payload"))
    except Refusal as refusal:
        return refusal.code


def sandbox(guards=None, **agents):
    """Each agent is a function, or a function and the fields of its spec. `a` and `b` ask, unless they are given."""
    agents = {"a": asking, "b": asking, "echo": lambda input: input, **agents}
    pairs = {name: each if isinstance(each, tuple) else (each, {}) for name, each in agents.items()}
    resources = [manifests.agent(name, **fields) for name, (_, fields) in pairs.items()]
    resources += [manifests.registry(guards=guards or {}), manifests.manifest("GuardrailPolicy", "keys", None, KEYS)]
    return Sandbox(resources, {name: function for name, (function, _) in pairs.items()})


@pytest.mark.parametrize(
    ("via", "options", "expected"),
    [
        (["b", "echo"], {}, "sk-abc"),
        (["nobody"], {}, "unknown_target"),
        (["echo"], {"echo": (str, {"allowedCallers": ["b"]})}, "caller_not_allowed"),
        (["echo"], {"a": (asking, {"external": True})}, "caller_not_allowed"),
        (["b", "a"], {}, "cycle_detected"),
        (["b", "echo"], {"guards": {"maxDepth": 1}}, "depth_exceeded"),
        (["b", "echo"], {"guards": {"hopBudget": 1}}, "budget_exceeded"),
        (["echo"], {"echo": (lambda input: "fine", GUARDED)}, "guardrail_denied"),
        (["echo"], {"echo": lambda input: Later()}, "upstream_failure"),
    ],
)
def test_a_hop_is_held_to_the_guards(via, options, expected):
    assert sandbox(**options).start("agent/a", {"via": via, "payload": "sk-abc"}).output == expected


def test_a_hops_answer_is_screened_and_its_usage_counts():
    def leaky(input, call):
        call.spend(input_tokens=7)
        return "sk-abc"

    run = sandbox(leaky=(leaky, GUARDED)).start("agent/a", {"via": ["leaky"]})
    assert (run.output, run.usage.input_tokens) == ("guardrail_denied", 7)
    assert [event.type for event in run.events() if event.type != "status"] == ["hop", "guardrail", "hop_failed"]


def test_a_peers_failure_is_the_callers_unless_it_is_caught():
    def broken(input):
        raise Failed("No stock.", "tool_error")

    error = sandbox(broken=broken).start("agent/a", {"via": ["broken"]}).error
    assert (error.type, error.message) == ("tool_error", "broken: No stock.")


def test_a_busy_peer_is_asked_again_until_its_time_is_up():
    def busy(input):
        raise Busy(20)

    mesh = sandbox(busy=busy)
    assert (mesh.start("agent/a", {"via": ["busy"]}).output, len(mesh.calls("busy"))) == ("upstream_failure", 3)


def test_coroutines_ask_each_other():
    async def relay(input: str, call) -> str:
        return await call.aask("last" if input == "again" else "second", "again")

    async def last(input):
        return "done"

    mesh = sandbox(first=relay, second=relay, last=last)
    assert mesh.start("agent/first", "go").output == "done"


def test_a_message_is_a_run_that_is_delivered_again_and_then_becomes_a_dead_letter():
    def sender(input, call):
        return len({call.send("broken", "hi", idempotency_key="k") for _ in range(2)})

    mesh = sandbox(sender=sender, broken=lambda input: Failed("Down."))
    assert (mesh.start("agent/sender").output, mesh.calls("broken")) == (1, ["hi"])
    mesh.advance(60)
    assert [run.status for run in mesh.runs()] == ["succeeded", "failed", "failed", "failed"]
    assert mesh.runs()[-1].events("dead_letter")[0].data["deliveries"] == 3


def test_a_call_that_is_over_can_send_nothing():
    calls = []
    mesh = sandbox(keeper=lambda input, call: calls.append(call))
    mesh.start("agent/keeper")
    with pytest.raises(Refusal, match="is over"):
        calls[0].send("echo", "late")


def operations_of_a_retried_step(sender, **spec):
    """The operation ids that `pay` gets from each of two attempts at one step. It fails when it is asked to."""
    attempts = []

    def pay(input, call):
        attempts[-1].append(call.run.operation_id)
        return Failed("Down.") if input == "fail" else "paid"

    def step(input, call):
        attempts.append([])
        sender(call)
        return Failed("Crashed.")

    flow = manifests.workflow("flow", [{"name": "one", "agentRef": "step", "retries": 1, "retryDelaySeconds": 5}])
    resources = [manifests.registry(), manifests.agent("step"), manifests.agent("pay", **spec), flow]
    redacting = {"patternDenylist": [{"name": "pin", "pattern": "[0-9]{4}", "action": "redact"}]}
    mesh = Sandbox(
        [*resources, manifests.manifest("GuardrailPolicy", "pins", None, redacting)], {"step": step, "pay": pay}
    )
    mesh.start("workflow/flow")
    mesh.advance(60)
    return attempts


@pytest.mark.parametrize("how", ["ask", "send"])
def test_each_hop_is_an_operation_of_its_own_which_a_retry_of_its_sender_repeats(how):
    first, second = operations_of_a_retried_step(lambda call: [getattr(call, how)("pay", n) for n in (5, 5, 7)])
    assert (len(set(first)), second) == (3, first)


def test_a_hop_that_is_made_again_after_it_failed_is_the_same_operation():
    def insistent(call):
        for _ in range(2):
            with suppress(Failed):
                call.ask("pay", "fail")

    first, second = operations_of_a_retried_step(insistent)
    assert first + second == [first[0]] * 4


def test_all_deliveries_of_a_message_are_one_operation():
    first, second = operations_of_a_retried_step(lambda call: call.send("pay", "fail"))
    assert first + second == [first[0]] * 6


@pytest.mark.parametrize("how", ["ask", "send"])
def test_payloads_that_are_alike_once_redacted_are_different_operations(how):
    first, second = operations_of_a_retried_step(
        lambda call: [getattr(call, how)("pay", pin) for pin in ("1234", "5678")], guardrailPolicyRef="pins"
    )
    assert (len(set(first)), second) == (2, first)


def test_a_hop_is_the_same_operation_however_it_is_written():
    spellings = cycle([("pay", {"a": 1, "b": 2}), *[("default/pay", {"b": 2, "a": 1})] * 2])
    first, second = operations_of_a_retried_step(lambda call: [call.ask(*next(spellings)) for _ in range(2)])
    assert (len(set(first)), second) == (2, first)


def test_a_payload_may_hold_an_iterator():
    mesh = sandbox(sender=lambda input, call: call.ask("echo", {"ids": iter([1, 2])}))
    assert mesh.start("agent/sender").output == {"ids": [1, 2]}


@pytest.mark.parametrize("first", ["spender", "a"], ids=["in a run", "in a hop"])
def test_a_busy_agent_that_has_spent_the_budget_is_not_called_again(first):
    def spender(input, call):
        call.spend(input_tokens=300)
        raise Busy

    agents = {"a": agent(lambda input, call: call.ask("spender", 1)), "spender": spender}
    flow = manifests.workflow("flow", [{"name": "one", "agentRef": first}], budget={"maxTokens": 500})
    mesh = Sandbox([manifests.registry(), *map(manifests.agent, agents), flow], agents)
    run = mesh.start("workflow/flow")
    mesh.advance(60)
    assert (run.error.type, len(mesh.calls("spender"))) == ("budget_exceeded", 2)


@pytest.mark.parametrize("first", ["spender", "a"], ids=["in a run", "in a hop"])
def test_what_an_agent_spends_before_it_turns_busy_counts(first):
    outcomes = iter([Busy(), "done"])

    def spender(input, call):
        call.spend(input_tokens=7)
        if isinstance(outcome := next(outcomes), Busy):
            raise outcome
        return outcome

    mesh = sandbox(spender=spender)
    run = mesh.start(f"agent/{first}", {"via": ["spender"]})
    mesh.advance(60)
    assert (run.output, run.usage.input_tokens) == ("done", 14)
