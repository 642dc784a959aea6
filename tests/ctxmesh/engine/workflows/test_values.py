"""Values, decisions, and a workflow's own output."""

import pytest

from ctxmesh import limits
from ctxmesh.workflow import interpreter
from tests.support.stage import step
from tests.support.steps import decision, value, wait


@pytest.mark.parametrize(
    ("computed", "output"),
    [
        ("input.n * 2", 6),
        ({"n": "input.n", "on": True, "none": None}, {"n": 3, "on": True, "none": None}),
        (False, False),
        (0, 0),
        ({}, {}),
    ],
)
def test_a_value_is_computed_with_no_sub_run_and_shown_in_its_event(local, computed, output):
    run = local.run([value("v", computed)], {"n": 3})
    assert (repr(run["output"]), local.children(run)) == (repr(output), [])
    assert local.events(run, "step")[0]["data"]["output"] == output


def test_a_null_or_a_large_value_reaches_the_next_step(local):
    steps = [value("none", "null", next="large"), value("large", "input", next="end")]
    run = local.run(
        [*steps, value("end", "[has(steps.none), steps.none.output, size(steps.large.output)]")], "x" * 9000
    )
    assert run["output"] == [True, None, 9000]
    assert "output" not in local.events(run, "step")[1]["data"]


def test_an_inferred_double_stays_one_also_through_a_nested_workflow(local):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    local.workflow([value("v", {"n": "input.n"})], name="nested", inputSchema=schema, output={"m": "steps.v.output.n"})
    run = local.run([{"name": "a", "workflowRef": "nested"}], {"n": 3}, output="steps.a.output.m / 2")
    assert run["output"] == 1.5


@pytest.mark.parametrize(
    ("fields", "type"),
    [
        ({"value": "1 / size(input)"}, "platform_error"),
        ({"value": "'text'", "outputSchema": {"type": "integer"}}, "agent_error"),
    ],
)
def test_a_value_that_fails_or_does_not_fit_its_schema_can_be_caught(local, fields, type):
    run = local.run([{"name": "v", **fields, "onError": "mend"}, value("mend", "[error.type, error.node]")], [])
    assert run["output"] == [type, "v"]


def test_a_value_is_held_to_the_size_of_a_payload(local):
    run = local.run([value("v", {"a": "input", "b": "input"})], "x" * (limits.PAYLOAD_BYTES // 2))
    assert run["error"]["message"] == "The value of step 'v' is larger than the limit of 4 MiB."


def test_a_value_that_is_past_the_limit_is_computed_no_further(local):
    keys = {"a": "input", "b": "input", "c": "1 / 0"}
    assert "is larger" in local.run([value("v", keys)], "x" * (limits.PAYLOAD_BYTES // 2))["error"]["message"]


@pytest.mark.parametrize(("n", "output"), [(2, "big"), (0, None)])
def test_a_decision_routes_and_has_no_output(local, n, output):
    run = local.run([decision("sort", "input > 1", "big"), value("big", "'big'")], n)
    assert (run["status"], run["output"], local.children(run)) == ("succeeded", output, [])


def test_the_workflows_output_is_computed_on_whichever_path_it_ends(local):
    steps = [step("a", branches=[{"when": "input > 1", "to": "b"}]), value("b", 7)]
    output = {"a": "steps.a.output", "b": "has(steps.b) ? steps.b.output : null"}
    assert [local.run(steps, n, output=output)["output"] for n in (1, 2)] == [{"a": 1, "b": None}, {"a": 2, "b": 7}]


def test_an_output_that_cannot_be_computed_fails_the_run_and_says_where(local):
    error = local.run([step("a")], 0, output={"x": "1 / steps.a.output"})["error"]
    assert (error["type"], error["node"]) == ("platform_error", None)
    assert error["message"].startswith("The workflow's output.x: `1 / steps.a.output` failed")


def test_the_steps_that_call_nobody_spend_no_spawn_on_a_cycle(local):
    count = value("count", "has(steps.count) ? steps.count.output + 1 : 1", next="more")
    steps = [
        step("poll", next="count"),
        count,
        decision("more", "steps.count.output < 5", "pause"),
        wait("pause", {"seconds": 1}, next="poll"),
    ]
    assert local.run(steps, budget={"maxTotalSpawns": 5}, output="steps.count.output")["output"] == 5


@pytest.mark.parametrize(
    "spin", [value("a", 1, next="a", onError="a"), decision("a", "true", "a"), wait("a", {"seconds": 0}, next="a")]
)
def test_a_cycle_that_calls_nobody_ends_too(local, spin):
    run = local.run([spin])
    assert (run["error"]["type"], len(local.events(run, "step"))) == (
        "budget_exceeded",
        interpreter.MAX_IDLE_ROUNDS + 1,
    )


def test_a_fork_meets_the_gate_that_a_changed_value_leads_to(local):
    def routed(above):
        big = value("big", f"input > {above}", branches=[{"when": "steps.big.output", "to": "audit"}], default="pay")
        return [big, step("audit", approval=True), step("pay")]

    runner = local.user("ron", "runner")
    local.workflow(routed(500))
    run = local.start(5, by=runner)
    local.workflow(routed(1))
    assert local.fork(run, "big", by=runner)["requiresAction"]["step"] == "audit"
