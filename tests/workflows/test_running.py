"""Control flow on real workers, with the time slice and without it."""

import threading
import time

import pytest

from tests.support.agents import hang
from tests.support.platform import Platform
from tests.support.stage import ANY, Gate, Stage, failing, fan, step
from tests.support.waiting import eventually

ROOMY = {"maxFanOut": 50, "maxTotalSpawns": 1000}
REPEAT = {"name": "again", "loop": {"do": "body", "until": "false", "maxIterations": 3}}


@pytest.fixture(scope="module")
def unsliced(migrated_postgres, tmp_path_factory):
    env = {"CTXMESH_TIME_SLICE_SECONDS": "0"}
    with Platform(migrated_postgres, tmp_path_factory.mktemp("unsliced"), env=env) as platform:
        yield platform


@pytest.fixture(params=["platform", "unsliced"])
def stage(request, agents, namespace):
    return Stage(request.getfixturevalue(request.param), agents, namespace)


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
def test_a_support_flow_takes_each_of_its_paths(stage, message, path):
    stage.agent("triage", lambda call: {"output": {"topic": call.input["message"].rstrip("!")}})
    stage.agent("biller", failing() if message.endswith("!") else lambda call: {"output": call.input})
    to_billing = {"when": 'steps.classify.output.topic == "billing"', "to": "billing"}
    steps = [
        step("classify", "triage", input={"message": "input.message"}, outputSchema=text("topic"))
        | {"branches": [to_billing], "default": "general"},
        step("billing", "biller", input={"topic": "steps.classify.output.topic"})
        | {"catch": [{"errors": ["tool_error", "timeout"], "next": "fallback"}]},
        step("general"),
        step("fallback"),
    ]
    run = stage.run(steps, {"message": message}, inputSchema=text("message"))
    assert (run["status"], stage.steps(run)) == ("succeeded", path)
    assert run["output"] == ({"topic": "billing"} if path[-1] == "billing" else {"message": message})


def test_sub_runs_carry_their_lineage_and_events_have_no_gap(stage):
    stage.agent("inc", increment)
    run = stage.run([step("a", "inc", next="b"), step("b", "inc", input={"n": "steps.a.output.n", "x": 1})], {"n": 0})
    assert run["output"] == {"n": 2}
    for child in stage.children(run):
        assert (child["parentRunId"], child["rootRunId"], child["spawnDepth"]) == (run["id"], run["id"], 1)
        assert (child["traceId"], child["user"]) == (run["traceId"], "admin")
    assert stage.calls("inc")[1].input == {"n": 1, "x": 1}
    events = stage.events(run)
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert (events[-1]["runId"], events[-1]["data"]) == (run["id"], {"status": "succeeded"})


def test_branches_with_no_match_and_no_default_end_the_workflow(stage):
    run = stage.run([step("a", branches=[{"when": "steps.a.output.n > 0.5", "to": "b"}]), step("b")], {"n": 0})
    assert (run["output"], stage.steps(run)) == ({"n": 0}, ["a"])


def test_a_handler_sees_the_error_and_an_uncaught_one_fails_the_workflow(stage):
    stage.agent("broken", failing())
    caught = stage.run([step("a", "broken", onError="b"), step("b", input={"error": "error"})])
    assert caught["output"] == {"error": {"node": "a", "type": "tool_error", "message": "It broke."}}
    uncaught = stage.run([step("a", "broken", catch=[{"errors": ["timeout"], "next": "b"}]), step("b")])
    assert (uncaught["status"], uncaught["error"]) == ("failed", caught["output"]["error"])


def test_an_expression_that_fails_is_a_platform_error_of_its_step_and_can_be_caught(stage):
    steps = [step("a", input={"x": "1 / input.n"}, retries=3, onError="b"), step("b", input={"error": "error"})]
    run = stage.run(steps, {"n": 0})
    error = run["output"]["error"]
    assert (error["type"], error["node"], stage.steps(run)) == ("platform_error", "a", ["b"])
    assert "input.x" in error["message"]
    assert "1 / input.n" in error["message"]


def test_each_retry_is_a_new_sub_run_with_a_new_key(stage):
    stage.agent("flaky", lambda call: {"output": 1} if len(stage.agents.calls("flaky")) == 3 else failing()(call))
    run = stage.run([step("a", "flaky", retries=5, retryDelaySeconds=0.05)])
    assert [child["status"] for child in stage.children(run)] == ["failed", "failed", "succeeded"]
    assert len({call.headers["Idempotency-Key"] for call in stage.calls("flaky")}) == 3


@pytest.mark.parametrize("type", ["cancelled", "budget_exceeded", "guardrail_denied"])
def test_some_failures_are_not_retried(stage, type):
    stage.agent("broken", failing(type))
    run = stage.run([step("a", "broken", retries=2, retryDelaySeconds=0.01)])
    assert (run["error"]["type"], stage.steps(run)) == (type, ["a"])


def test_a_map_keeps_item_order_and_joins_once(stage):
    def last_first(call):
        eventually(lambda: sum(each.finished for each in stage.agents.calls("body")) >= 3 - call.input)
        return {"output": call.input * 10}

    stage.agent("body", last_first)
    steps = [fan(parallelism=4, join="sum"), step("body", "body"), step("sum", input={"all": "steps.fan.output"})]
    run = stage.run(steps, {"items": [0, 1, 2, 3]})
    assert (run["output"], len(stage.calls("echo"))) == ({"all": [0, 10, 20, 30]}, 1)


def test_a_map_over_nothing_gives_an_empty_list_to_its_join(stage):
    run = stage.run([fan(join="sum"), step("body"), step("sum", input={"all": "steps.fan.output"})], {"items": []})
    assert run["output"] == {"all": []}


def test_a_maps_window_slides_past_a_slow_item_and_never_widens(stage):
    lock, inside, widest = threading.Lock(), set(), []

    def body(call):
        with lock:
            inside.add(call.input)
            widest.append(len(inside))
        if call.input == 0:
            eventually(lambda: len(stage.agents.calls("body")) == 30)
        with lock:
            inside.remove(call.input)
        return {"output": call.input}

    stage.agent("body", body)
    run = stage.run(
        [fan(parallelism=9), step("body", "body")], {"items": [*range(30)]}, budget=ROOMY | {"maxFanOut": 3}
    )
    assert run["output"] == [*range(30)]
    assert max(widest) <= 3


@pytest.mark.parametrize(
    ("completion", "last", "output"), [("all", failing(), None), ("any", lambda _: {"output": 7}, [7])]
)
def test_a_map_that_is_decided_aborts_its_other_calls(stage, completion, last, output):
    async def body(call):
        return last(call) if len(stage.agents.calls("body")) == 3 else await hang(call)

    stage.agent("body", body)
    run = stage.run([fan(parallelism=3, completion=completion), step("body", "body")], {"items": [0, 1, 2, 3]})
    assert run["output"] == output
    assert [child["status"] for child in stage.children(run)].count("cancelled") == 2
    eventually(lambda: sum(call.aborted for call in stage.calls("body")) == 2)


def test_a_map_of_any_fails_only_when_every_item_has(stage):
    stage.agent("body", lambda call: {"output": "yes"} if call.input else failing()(call))
    steps = [fan(completion="any"), step("body", "body")]
    assert stage.run(steps, {"items": [0, 0, 1]})["output"] == ["yes"]
    assert stage.run(steps, {"items": [0, 0]})["error"]["type"] == "tool_error"
    assert stage.run(steps, {"items": []})["status"] == "failed"


def test_a_bodys_retries_count_for_each_item(stage):
    def second_time(call):
        again = sum(each.input == call.input for each in stage.agents.calls("body")) > 1
        return {"output": call.input} if again else failing()(call)

    stage.agent("body", second_time)
    run = stage.run([fan(parallelism=2), step("body", "body", retries=1, retryDelaySeconds=0.01)], {"items": [1, 2, 3]})
    assert (run["output"], len(stage.children(run))) == ([1, 2, 3], 6)


def test_a_map_too_long_for_the_budget_starts_nothing(stage):
    run = stage.run([fan(), step("body")], {"items": [*range(21)]})
    assert (run["error"]["type"], stage.children(run)) == ("budget_exceeded", [])


@pytest.mark.parametrize(("until", "count"), [(3, 3), (99, 5)])
def test_a_loop_ends_on_its_condition_or_its_cap(stage, until, count):
    stage.agent("inc", increment)
    loop = {"do": "body", "until": f"steps.body.output.n >= {until}", "maxIterations": 5, "then": "end"}
    body = step("body", "inc", input={"n": "has(steps.body) ? steps.body.output.n : 0"})
    run = stage.run([{"name": "again", "loop": loop}, body, step("end", input={"n": "steps.again.output.n"})])
    assert run["output"] == {"n": count}


def test_each_entry_into_a_loop_counts_afresh(stage):
    inner = {"name": "inner", "loop": {"do": "body", "until": "false", "maxIterations": 3}}
    stage.workflow([inner, step("body")], name="nested")
    outer = {"name": "outer", "loop": {"do": "body", "until": "false", "maxIterations": 2}}
    run = stage.run([outer, {"name": "body", "workflowRef": "nested", "outputSchema": ANY}])
    assert (run["status"], len(stage.calls("echo"))) == ("succeeded", 6)


@pytest.mark.parametrize("steps", [[step("a", next="a", onError="a")], [fan(join="fan"), step("body")]])
def test_a_back_edge_spends_the_budget_and_cannot_catch_that(stage, steps):
    run = stage.run(steps, {"items": []}, budget={"maxTotalSpawns": 4})
    assert run["error"]["type"] == "budget_exceeded"
    assert len(stage.children(run)) <= 4


def test_a_nested_workflow_spends_the_budget_of_those_around_it(stage):
    stage.workflow([step("a", next="b"), step("b", next="c"), step("c")], name="nested")
    steps = [{"name": "inner", "workflowRef": "nested"}]
    assert stage.run(steps, budget={"maxTotalSpawns": 4})["status"] == "succeeded"
    for budget in ({"maxTotalSpawns": 3}, {"maxSpawnDepth": 1}):
        error = stage.run(steps, budget=budget)["error"]
        assert (error["type"], error["node"]) == ("budget_exceeded", "inner")


def test_usage_rolls_up_and_spent_tokens_stop_new_work(stage):
    stage.agent("model", lambda call: {"output": 1, "usage": {"inputTokens": 30, "outputTokens": 4}})
    run = stage.run([step("a", "model", next="a")], budget={"maxTokens": 100})
    assert (run["error"]["type"], run["usage"]) == ("budget_exceeded", {"inputTokens": 90, "outputTokens": 12})


def test_a_steps_timeout_covers_its_descendants_and_can_be_caught(stage):
    stage.agent("slow", hang)
    stage.workflow([step("a", "slow")], name="nested")
    catch = [{"errors": ["timeout"], "next": "b"}]
    run = stage.run([{"name": "a", "workflowRef": "nested", "timeoutSeconds": 0.5, "catch": catch}, step("b")])
    nested, *_, last = stage.children(run)
    assert (run["status"], nested["status"], last["step"]) == ("succeeded", "expired", "b")
    eventually(lambda: all(call.aborted for call in stage.calls("slow")))


@pytest.mark.parametrize("construct", [fan(), fan(completion="any"), REPEAT])
def test_the_timeout_of_a_map_or_a_loop_ends_it_whatever_its_body_may_retry(stage, construct):
    stage.agent("slow", hang)
    body = step("body", "slow", retries=3, retryDelaySeconds=0)
    run = stage.run([{**construct, "timeoutSeconds": 0.3}, body], {"items": [1, 2]})
    assert (run["status"], run["error"]["type"], run["error"]["node"]) == ("failed", "timeout", construct["name"])
    assert [child["status"] for child in stage.children(run)] == ["expired"]


def test_the_retries_of_a_loop_serve_its_body_while_there_is_time_for_them(stage):
    stage.agent("body", failing())
    for delay, attempts in ((0, 3), (3600, 1)):
        loop = {**REPEAT, "retries": 2, "retryDelaySeconds": delay, "timeoutSeconds": 600}
        run = stage.run([loop, step("body", "body")])
        assert (run["error"]["node"], len(stage.children(run))) == ("body", attempts)


def test_a_workflows_timeout_expires_it(stage):
    stage.agent("slow", hang)
    run = stage.run([step("a", "slow")], timeoutSeconds=0.5)
    assert (run["status"], run["error"]["type"]) == ("expired", "timeout")
    assert all(child["status"] == "cancelled" for child in stage.children(run))


def test_cancelling_reaches_every_descendant_and_aborts_their_calls(stage):
    stage.agent("slow", hang)
    stage.workflow([fan(parallelism=2), step("body", "slow")], name="nested")
    stage.workflow([fan(parallelism=2), {"name": "body", "workflowRef": "nested", "input": {"items": "[1, 2]"}}])
    run = stage.start({"items": [1, 2]})
    calls = stage.calls("slow", at_least=4)
    cancelled = stage.cancel(run)
    assert [each["status"] for each in (cancelled, *stage.children(run))] == ["cancelled"] * 7
    eventually(lambda: all(call.aborted for call in calls))
    assert stage.cancel(run) == cancelled


def test_cancelling_catches_children_that_are_spawned_at_that_moment(stage):
    stage.workflow([fan(parallelism=8), step("body")], budget=ROOMY)
    for _ in range(3):
        before, run = len(stage.calls("echo")), stage.start({"items": [*range(900)]})
        stage.calls("echo", at_least=before + 12)
        stage.cancel(run)
        at_once = stage.children(run)
        assert all(child["finishedAt"] for child in at_once)
        eventually(lambda: all(call.finished for call in stage.calls("echo")))
        assert stage.children(run) == at_once


def test_a_run_keeps_the_specs_that_it_started_with(stage):
    stage.agent("held", gate := Gate())
    stage.workflow([step("only", input={"version": 1})], name="nested")
    stage.workflow([step("a", "held", next="b"), {"name": "b", "workflowRef": "nested"}])
    run = stage.start()
    stage.workflow([step("only", input={"version": 2})], name="nested")
    stage.api.delete(f"/api/namespaces/{stage.namespace}/workflows/flow")
    gate.open()
    assert stage.rest(run)["output"] == {"version": 1}


def test_an_agent_that_has_left_the_registry_is_not_called(stage):
    stage.agent("held", gate := Gate())
    stage.workflow([step("a", "held", next="b"), step("b")])
    run = stage.start()
    stage.calls("held", at_least=1)
    stage.agent("echo", registry="elsewhere")
    gate.open()
    assert "cross_registry_denied" in stage.rest(run)["error"]["message"]
    assert stage.calls("echo") == []


def test_a_step_that_outlasts_the_time_slice_hands_on_through_the_broker(stage):
    stage.agent("slow", lambda call: time.sleep(1.1) or {"output": call.input})
    run = stage.run([step("a", "slow", next="fan"), fan(parallelism=2), step("body", "slow")], {"items": [1, 2]})
    assert run["output"] == [1, 2]
