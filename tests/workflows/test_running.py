"""What real workers add to the rules in tests/ctxmesh/engine: concurrent calls, aborts, timers and stored rows."""

import threading
import time

import pytest

from tests.support.agents import hang
from tests.support.platform import Platform
from tests.support.stage import Gate, Stage, failing, fan, step
from tests.support.waiting import eventually

ROOMY = {"maxFanOut": 50, "maxTotalSpawns": 1000}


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


def test_each_retry_is_a_new_sub_run_with_a_new_key(stage):
    stage.agent("flaky", lambda call: {"output": 1} if len(stage.agents.calls("flaky")) == 3 else failing()(call))
    run = stage.run([step("a", "flaky", retries=5, retryDelaySeconds=0.05)])
    assert [child["status"] for child in stage.children(run)] == ["failed", "failed", "succeeded"]
    assert len({call.headers["Idempotency-Key"] for call in stage.calls("flaky")}) == 3


def test_a_map_keeps_item_order_and_joins_once(stage):
    def last_first(call):
        eventually(lambda: sum(each.finished for each in stage.agents.calls("body")) >= 3 - call.input)
        return {"output": call.input * 10}

    stage.agent("body", last_first)
    steps = [fan(parallelism=4, join="sum"), step("body", "body"), step("sum", input={"all": "steps.fan.output"})]
    run = stage.run(steps, {"items": [0, 1, 2, 3]})
    assert (run["output"], len(stage.calls("echo"))) == ({"all": [0, 10, 20, 30]}, 1)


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


def test_usage_rolls_up_and_spent_tokens_stop_new_work(stage):
    stage.agent("model", lambda call: {"output": 1, "usage": {"inputTokens": 30, "outputTokens": 4}})
    run = stage.run([step("a", "model", next="a")], budget={"maxTokens": 100})
    assert (run["error"]["type"], run["usage"]["inputTokens"], run["usage"]["outputTokens"]) == (
        "budget_exceeded",
        90,
        12,
    )


def test_a_steps_timeout_covers_its_descendants_and_can_be_caught(stage):
    stage.agent("slow", hang)
    stage.workflow([step("a", "slow")], name="nested")
    catch = [{"errors": ["timeout"], "next": "b"}]
    run = stage.run([{"name": "a", "workflowRef": "nested", "timeoutSeconds": 0.5, "catch": catch}, step("b")])
    nested, *_, last = stage.children(run)
    assert (run["status"], nested["status"], last["step"]) == ("succeeded", "expired", "b")
    eventually(lambda: all(call.aborted for call in stage.calls("slow")))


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
