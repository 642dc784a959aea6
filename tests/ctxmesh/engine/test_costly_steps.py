"""Nothing costly is done while a stream is locked, and a step that costs too much ends."""

from contextlib import contextmanager

import pytest

from ctxmesh import schemas
from ctxmesh.guardrails import Guardrails
from ctxmesh.workflow.cel import Meter, limits
from tests.support.stage import fan, step
from tests.support.teams import asks, delegate, form_team, guard, outcomes, seat

SQUARED = "size(input.items.filter(a, input.items.exists(b, a + b < 0)))"
NEEDS_A_PROCESS = {"type": "object", "properties": {"id": {"type": "string", "pattern": "^a"}}}


@pytest.fixture
def under_lock(local, monkeypatch):
    """Holds True while a transaction is open."""
    state, transaction = [False], local.store.transaction

    @contextmanager
    def watched():
        with transaction():
            state[0] = True
            try:
                yield
            finally:
                state[0] = False

    monkeypatch.setattr(local.store, "transaction", watched)
    return state


def watch(monkeypatch, under_lock, owner, name, is_costly):
    """For each costly call of a function, whether it was made under a lock."""
    seen, function = [], getattr(owner, name)

    def watched(*arguments):
        if is_costly(*arguments):
            seen.append(under_lock[0])
        return function(*arguments)

    monkeypatch.setattr(owner, name, watched)
    return seen


def test_costly_expressions_are_evaluated_outside_the_lock_with_the_same_result(local, under_lock, monkeypatch):
    seen = watch(monkeypatch, under_lock, Meter, "_check", lambda meter: meter.spent > 2 * limits.CHEAP_UNITS)
    branches = [{"when": f"{SQUARED} == 0", "to": "fan"}]
    steps = [step("a", input={"n": SQUARED}, branches=branches), fan(over="[1, 2, 3]", parallelism=2)]
    run = local.run([*steps, step("body", input={"n": f"{SQUARED} + item"})], {"items": list(range(120))})
    assert (run["output"], set(seen)) == ([{"n": 1}, {"n": 2}, {"n": 3}], {False})
    assert len(local.calls("echo")) == 4


def test_the_expressions_of_a_step_share_one_budget(local, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNITS", 300_000)
    given = {"items": list(range(120))}
    assert local.run([step("a", input={"n": SQUARED})], given)["status"] == "succeeded"
    error = local.run([step("a", input={f"k{n}": SQUARED for n in range(64)})], given)["error"]
    assert (error["type"], "units of work" in error["message"]) == ("platform_error", True)


def test_a_wide_map_starts_its_items_over_several_transactions_and_loses_none(local):
    budget = {"maxFanOut": 100, "maxTotalSpawns": 100}
    body = step("body", input={"n": "item", "padding": "input.text"})
    local.agent("echo", lambda call: {"output": call.input["n"]})
    run = local.run([fan(parallelism=100), body], {"items": list(range(100)), "text": "x" * 300_000}, budget=budget)
    assert (run["output"], len(local.calls("echo"))) == (list(range(100)), 100)


def test_a_large_input_and_a_large_tool_result_are_screened_outside_the_lock(local, under_lock, monkeypatch):
    seen = watch(monkeypatch, under_lock, Guardrails, "screen", lambda policy, value, stage: len(str(value)) > 20_000)
    policy = guard(local, patternDenylist=[{"name": "key", "pattern": "SECRET", "action": "redact"}])
    local.agent("aide", lambda call: {"output": "SECRET" + "x" * 50_000})
    local.agent("boss", asks(delegate("aide")), guardrailPolicyRef=policy)
    form_team(local, "boss", ["aide"])
    [result] = outcomes(local.rest(local.start_agent("boss", "SECRET" + "y" * 50_000)))
    assert (result[:15], local.calls("boss")[0].input[:15]) == ("[REDACTED:key]x", "[REDACTED:key]y")
    assert len(local.events(local.start_agent("boss", "y" * 50_000), "guardrail")) == 1
    assert set(seen) == {False}


def test_schemas_that_need_a_process_are_checked_outside_the_lock(local, under_lock, monkeypatch):
    seen = watch(monkeypatch, under_lock, schemas, "mismatches", lambda *_: True)
    local.workflow([{"name": "a", "agentRef": "echo"}], name="inner", inputSchema=NEEDS_A_PROCESS)
    nested = [{"name": "a", "workflowRef": "inner", "outputSchema": NEEDS_A_PROCESS}]
    assert [local.run(nested, {"id": each})["status"] for each in "ab"] == ["succeeded", "failed"]
    local.agent("boss", asks([delegate("inner", {"id": "a"}), delegate("inner", {"id": "b"})]))
    form_team(local, "boss", [seat("inner", agentRef=None, workflowRef="inner")])
    assert outcomes(local.rest(local.start_agent("boss"))) == [{"id": "a"}, "invalid_arguments"]
    assert set(seen) == {False}
