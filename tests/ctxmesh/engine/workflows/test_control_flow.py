"""Control flow, retries, timeouts and cancelling."""

import pytest

from tests.support.local import held
from tests.support.stage import ANY, failing, fan, step

ROOMY = {"maxFanOut": 50, "maxTotalSpawns": 1000}
REPEAT = {"name": "again", "loop": {"do": "body", "until": "false", "maxIterations": 3}}


def increment(call):
    return {"output": {"n": call.input["n"] + 1}}


def text(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ("billing", ["classify", "billing"]),
        ("hello", ["classify", "general"]),
        ("billing!", ["classify", "billing", "fallback"]),
    ],
)
def test_a_support_flow_takes_each_of_its_paths(local, message, path):
    local.agent("triage", lambda call: {"output": {"topic": call.input["message"].rstrip("!")}})
    local.agent("biller", failing() if message.endswith("!") else lambda call: {"output": call.input})
    to_billing = {"when": 'steps.classify.output.topic == "billing"', "to": "billing"}
    steps = [
        step("classify", "triage", input={"message": "input.message"}, outputSchema=text("topic"))
        | {"branches": [to_billing], "default": "general"},
        step("billing", "biller", input={"topic": "steps.classify.output.topic"})
        | {"catch": [{"errors": ["tool_error", "timeout"], "next": "fallback"}]},
        step("general"),
        step("fallback"),
    ]
    run = local.run(steps, {"message": message}, inputSchema=text("message"))
    assert (run["status"], local.steps(run)) == ("succeeded", path)
    assert run["output"] == ({"topic": "billing"} if path[-1] == "billing" else {"message": message})


def test_sub_runs_carry_their_lineage_and_events_have_no_gap(local):
    local.agent("inc", increment)
    run = local.run([step("a", "inc", next="b"), step("b", "inc", input={"n": "steps.a.output.n", "x": 1})], {"n": 0})
    assert run["output"] == {"n": 2}
    for child in local.children(run):
        assert (child["parentRunId"], child["rootRunId"], child["spawnDepth"]) == (run["id"], run["id"], 1)
        assert (child["traceId"], child["user"]) == (run["traceId"], "admin")
    assert local.calls("inc")[1].input == {"n": 1, "x": 1}
    events = local.events(run)
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert (events[-1]["runId"], events[-1]["data"]) == (run["id"], {"status": "succeeded"})


def test_branches_with_no_match_and_no_default_end_the_workflow(local):
    run = local.run([step("a", branches=[{"when": "steps.a.output.n > 0.5", "to": "b"}]), step("b")], {"n": 0})
    assert (run["output"], local.steps(run)) == ({"n": 0}, ["a"])


def test_a_handler_sees_the_error_and_an_uncaught_one_fails_the_workflow(local):
    local.agent("broken", failing())
    caught = local.run([step("a", "broken", onError="b"), step("b", input={"error": "error"})])
    assert caught["output"] == {"error": {"node": "a", "type": "tool_error", "message": "It broke."}}
    uncaught = local.run([step("a", "broken", catch=[{"errors": ["timeout"], "next": "b"}]), step("b")])
    assert (uncaught["status"], uncaught["error"]) == ("failed", caught["output"]["error"])


def test_an_expression_that_fails_is_a_platform_error_of_its_step_and_can_be_caught(local):
    steps = [step("a", input={"x": "1 / input.n"}, retries=3, onError="b"), step("b", input={"error": "error"})]
    run = local.run(steps, {"n": 0})
    error = run["output"]["error"]
    assert (error["type"], error["node"], local.steps(run)) == ("platform_error", "a", ["b"])
    assert "input.x" in error["message"]
    assert "1 / input.n" in error["message"]


def test_each_retry_is_a_new_sub_run_with_a_new_key(local):
    local.agent("flaky", lambda call: {"output": 1} if len(local.calls("flaky")) == 3 else failing()(call))
    run = local.run([step("a", "flaky", retries=5, retryDelaySeconds=0.05)])
    assert [child["status"] for child in local.children(run)] == ["failed", "failed", "succeeded"]
    assert len({call.key for call in local.calls("flaky")}) == 3


@pytest.mark.parametrize("type", ["cancelled", "budget_exceeded", "guardrail_denied"])
def test_some_failures_are_not_retried(local, type):
    local.agent("broken", failing(type))
    run = local.run([step("a", "broken", retries=2, retryDelaySeconds=0.01)])
    assert (run["error"]["type"], local.steps(run)) == (type, ["a"])


def test_a_map_keeps_item_order_and_joins_once(local):
    local.agent("body", held)
    local.workflow(
        [fan(parallelism=4, join="sum"), step("body", "body"), step("sum", input={"all": "steps.fan.output"})]
    )
    run = local.start({"items": [0, 1, 2, 3]})
    for child in reversed(local.children(run)):
        local.answer(child, {"output": child["input"] * 10})
    assert (local.get(run)["output"], len(local.calls("echo"))) == ({"all": [0, 10, 20, 30]}, 1)


def test_a_map_over_nothing_gives_an_empty_list_to_its_join(local):
    run = local.run([fan(join="sum"), step("body"), step("sum", input={"all": "steps.fan.output"})], {"items": []})
    assert run["output"] == {"all": []}


def test_a_maps_window_slides_past_a_slow_item_and_never_widens(local):
    local.agent("body", held)
    local.workflow([fan(parallelism=9), step("body", "body")], budget=ROOMY | {"maxFanOut": 3})
    run = local.start({"items": [*range(30)]})
    for item in range(1, 29):
        calls = {call.input: call for call in local.in_flight("body")}
        assert calls.keys() == {0, item, item + 1}
        local.answer(calls[item].body["run"], {"output": item})
    local.release("body")
    assert local.get(run)["output"] == [*range(30)]


@pytest.mark.parametrize(
    ("completion", "last", "output"), [("all", failing(), None), ("any", lambda _: {"output": 7}, [7])]
)
def test_a_map_that_is_decided_aborts_its_other_calls(local, completion, last, output):
    local.agent("body", lambda call: last(call) if len(local.calls("body")) == 3 else held(call))
    run = local.run([fan(parallelism=3, completion=completion), step("body", "body")], {"items": [0, 1, 2, 3]})
    assert run["output"] == output
    assert [child["status"] for child in local.children(run)].count("cancelled") == 2
    assert (len(local.calls("body")), local.in_flight("body")) == (3, [])


def test_a_map_of_any_fails_only_when_every_item_has(local):
    local.agent("body", lambda call: {"output": "yes"} if call.input else failing()(call))
    steps = [fan(completion="any"), step("body", "body")]
    assert local.run(steps, {"items": [0, 0, 1]})["output"] == ["yes"]
    assert local.run(steps, {"items": [0, 0]})["error"]["type"] == "tool_error"
    assert local.run(steps, {"items": []})["status"] == "failed"


def test_a_bodys_retries_count_for_each_item(local):
    def second_time(call):
        again = sum(each.input == call.input for each in local.calls("body")) > 1
        return {"output": call.input} if again else failing()(call)

    local.agent("body", second_time)
    run = local.run([fan(parallelism=2), step("body", "body", retries=1, retryDelaySeconds=0.01)], {"items": [1, 2, 3]})
    assert (run["output"], len(local.children(run))) == ([1, 2, 3], 6)


def test_a_map_too_long_for_the_budget_starts_nothing(local):
    run = local.run([fan(), step("body")], {"items": [*range(21)]})
    assert (run["error"]["type"], local.children(run)) == ("budget_exceeded", [])


@pytest.mark.parametrize(("until", "count"), [(3, 3), (99, 5)])
def test_a_loop_ends_on_its_condition_or_its_cap(local, until, count):
    local.agent("inc", increment)
    loop = {"do": "body", "until": f"steps.body.output.n >= {until}", "maxIterations": 5, "then": "end"}
    body = step("body", "inc", input={"n": "has(steps.body) ? steps.body.output.n : 0"})
    run = local.run([{"name": "again", "loop": loop}, body, step("end", input={"n": "steps.again.output.n"})])
    assert run["output"] == {"n": count}


def test_each_entry_into_a_loop_counts_afresh(local):
    inner = {"name": "inner", "loop": {"do": "body", "until": "false", "maxIterations": 3}}
    local.workflow([inner, step("body")], name="nested")
    outer = {"name": "outer", "loop": {"do": "body", "until": "false", "maxIterations": 2}}
    run = local.run([outer, {"name": "body", "workflowRef": "nested", "outputSchema": ANY}])
    assert (run["status"], len(local.calls("echo"))) == ("succeeded", 6)


@pytest.mark.parametrize("steps", [[step("a", next="a", onError="a")], [fan(join="fan"), step("body")]])
def test_a_back_edge_spends_the_budget_and_cannot_catch_that(local, steps):
    run = local.run(steps, {"items": []}, budget={"maxTotalSpawns": 4})
    assert run["error"]["type"] == "budget_exceeded"
    assert len(local.children(run)) <= 4


def test_a_nested_workflow_spends_the_budget_of_those_around_it(local):
    local.workflow([step("a", next="b"), step("b", next="c"), step("c")], name="nested")
    steps = [{"name": "inner", "workflowRef": "nested"}]
    assert local.run(steps, budget={"maxTotalSpawns": 4})["status"] == "succeeded"
    for budget in ({"maxTotalSpawns": 3}, {"maxSpawnDepth": 1}):
        error = local.run(steps, budget=budget)["error"]
        assert (error["type"], error["node"]) == ("budget_exceeded", "inner")


def test_usage_rolls_up_and_spent_tokens_stop_new_work(local):
    local.agent("model", lambda call: {"output": 1, "usage": {"inputTokens": 30, "outputTokens": 4}})
    run = local.run([step("a", "model", next="a")], budget={"maxTokens": 100})
    assert (run["error"]["type"], run["usage"]["inputTokens"], run["usage"]["outputTokens"]) == (
        "budget_exceeded",
        90,
        12,
    )


def test_a_steps_timeout_covers_its_descendants_and_can_be_caught(local):
    local.agent("slow", held)
    local.workflow([step("a", "slow")], name="nested")
    catch = [{"errors": ["timeout"], "next": "b"}]
    run = local.run([{"name": "a", "workflowRef": "nested", "timeoutSeconds": 0.5, "catch": catch}, step("b")])
    nested, *_, last = local.children(run)
    assert (run["status"], nested["status"], last["step"]) == ("succeeded", "expired", "b")
    assert (len(local.calls("slow")), local.in_flight("slow")) == (1, [])


@pytest.mark.parametrize("construct", [fan(), fan(completion="any"), REPEAT])
def test_the_timeout_of_a_map_or_a_loop_ends_it_whatever_its_body_may_retry(local, construct):
    local.agent("slow", held)
    body = step("body", "slow", retries=3, retryDelaySeconds=0)
    run = local.run([{**construct, "timeoutSeconds": 0.3}, body], {"items": [1, 2]})
    assert (run["status"], run["error"]["type"], run["error"]["node"]) == ("failed", "timeout", construct["name"])
    assert [child["status"] for child in local.children(run)] == ["expired"]


def test_the_retries_of_a_loop_serve_its_body_while_there_is_time_for_them(local):
    local.agent("body", failing())
    for delay, attempts in ((0, 3), (3600, 1)):
        loop = {**REPEAT, "retries": 2, "retryDelaySeconds": delay, "timeoutSeconds": 600}
        run = local.run([loop, step("body", "body")])
        assert (run["error"]["node"], len(local.children(run))) == ("body", attempts)


def test_a_workflows_timeout_expires_it(local):
    local.agent("slow", held)
    run = local.run([step("a", "slow")], timeoutSeconds=0.5)
    assert (run["status"], run["error"]["type"]) == ("expired", "timeout")
    assert [child["status"] for child in local.children(run)] == ["cancelled"]


def test_cancelling_reaches_every_descendant_and_aborts_their_calls(local):
    local.agent("slow", held)
    local.workflow([fan(parallelism=2), step("body", "slow")], name="nested")
    local.workflow([fan(parallelism=2), {"name": "body", "workflowRef": "nested", "input": {"items": "[1, 2]"}}])
    run = local.start({"items": [1, 2]})
    assert len(local.in_flight("slow")) == 4
    cancelled = local.cancel(run)
    assert [each["status"] for each in (cancelled, *local.children(run))] == ["cancelled"] * 7
    assert local.in_flight("slow") == []
    assert local.cancel(run) == cancelled


def test_a_run_keeps_the_specs_that_it_started_with(local):
    local.agent("held", held)
    local.workflow([step("only", input={"version": 1})], name="nested")
    local.workflow([step("a", "held", next="b"), {"name": "b", "workflowRef": "nested"}])
    run = local.start()
    local.workflow([step("only", input={"version": 2})], name="nested")
    local.delete("Workflow", "flow")
    local.release("held")
    assert local.rest(run)["output"] == {"version": 1}


def test_an_agent_that_has_left_the_registry_is_not_called(local):
    local.agent("held", held)
    local.workflow([step("a", "held", next="b"), step("b")])
    run = local.start()
    local.agent("echo", registry="elsewhere")
    local.release("held")
    assert "cross_registry_denied" in local.rest(run)["error"]["message"]
    assert local.calls("echo") == []
