"""Workers and Redis fail for real, and every run still ends right."""

import base64
import json
import os
import signal
from collections import Counter
from datetime import timedelta

import httpx
import pytest

from apps.devtools.stack import services
from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from tests.support.agents import hang
from tests.support.stage import Gate, Stage, fan, step
from tests.support.waiting import eventually

SHORT_LEASE = {"CTXMESH_LEASE_SECONDS": "2"}
ITEMS = {"items": [1, 2, 3, 4]}


@pytest.fixture
def new_stage(new_platform, agents, namespace):
    return lambda **options: Stage(new_platform(**options), agents, namespace)


def held_in_a_map(stage, runs):
    """Runs that have each committed one step, and have two calls in flight."""
    stage.agent("held", gate := Gate())
    stage.workflow([step("a", next="fan"), fan(parallelism=2), step("body", "held")])
    started = [stage.start(ITEMS) for _ in range(runs)]
    stage.calls("held", at_least=2 * runs)
    return started, gate


def deliveries(stage, agent):
    """How many keys came once, twice, and so on."""
    return Counter(Counter(call.headers["Idempotency-Key"] for call in stage.calls(agent)).values())


def test_a_killed_workers_calls_are_made_again_and_its_committed_steps_are_not(new_stage):
    stage = new_stage(env=SHORT_LEASE)
    runs, gate = held_in_a_map(stage, 5)
    stage.platform.start_worker()
    stage.platform.workers[0].kill()
    gate.open()
    assert [stage.rest(run)["output"] for run in runs] == [ITEMS["items"]] * 5
    assert (deliveries(stage, "echo"), deliveries(stage, "held")) == ({1: 5}, {2: 10, 1: 10})


def test_a_worker_takes_over_with_no_message_what_it_has_slots_for_and_was_not_lost_before(new_stage):
    stage = new_stage(env=SHORT_LEASE)
    stage.agent("held", gate := Gate())
    runs = [stage.start_agent("held") for _ in range(6)]
    stage.calls("held", at_least=6)
    stage.platform.sql("UPDATE runs_run SET lost_leases = 1 WHERE id = %s", [runs[0]["id"]])
    stage.platform.start_worker(3)
    stage.platform.stop_redis()
    stage.platform.workers[0].kill()
    eventually(lambda: all(stage.events(run, "redelivery") for run in runs))
    statuses = [stage.get(run)["status"] for run in runs]
    assert (statuses[0], statuses.count("running") in (2, 3)) == ("queued", True)  # the first may have held a slot
    stage.calls("held", at_least=6 + statuses.count("running"))
    stage.platform.start_redis()
    gate.open()
    assert ({stage.rest(run)["status"] for run in runs}, deliveries(stage, "held")) == ({"succeeded"}, {2: 6})


def test_a_worker_that_is_stopped_finishes_the_calls_that_it_took_over(new_stage):
    stage = new_stage(env=SHORT_LEASE)
    stage.agent("held", gate := Gate())
    run = stage.start_agent("held")
    stage.calls("held", at_least=1)
    heir = stage.platform.start_worker()
    stage.platform.workers[0].kill()
    stage.calls("held", at_least=2)
    heir.send_signal(signal.SIGTERM)
    offered = "SELECT sum(slots), count(*) FROM runs_worker"
    eventually(lambda: stage.platform.sql(offered) == [(0, 2)])
    [(beat,)] = stage.platform.sql(last_beat := "SELECT max(lease_ends_at) FROM runs_worker")
    eventually(lambda: stage.platform.sql(last_beat)[0][0] > beat + timedelta(seconds=2))  # Celery has long stopped
    gate.open()
    assert (stage.rest(run)["status"], len(stage.calls("held")), heir.stop()) == ("succeeded", 2, 0)


def test_a_worker_that_lost_its_lease_changes_nothing(new_stage):
    stage = new_stage(env=SHORT_LEASE)
    stale, fresh = Gate(lambda call: {"output": "stale"}), Gate(lambda call: {"output": "fresh"})
    stage.agent("held", stale)
    run, [frozen] = stage.start_agent("held"), stage.platform.workers
    [first] = stage.calls("held", at_least=1)
    stage.agents.add("held", fresh)
    frozen.send_signal(signal.SIGSTOP)
    stale.open()
    stage.platform.start_worker()
    stage.calls("held", at_least=2)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.stop() == 0
    assert (first.finished, stage.get(run)["status"]) == (True, "running")
    fresh.open()
    assert stage.rest(run)["output"] == "fresh"


def test_runs_and_budgets_survive_a_flush_and_an_outage_of_redis(new_stage):
    stage = new_stage(env={"CTXMESH_SWEEP_SECONDS": "0.5"})
    platform, (runs, gate) = stage.platform, held_in_a_map(stage, 3)
    stage.workflow([step("a", "held", next="a")], name="endless", budget={"maxTotalSpawns": 3})
    endless = stage.start(name="endless")
    platform.redis.flushall()
    gate.open()
    assert [stage.rest(run)["output"] for run in runs] == [ITEMS["items"]] * 3
    assert (stage.rest(endless)["error"]["type"], len(stage.children(endless))) == ("budget_exceeded", 3)

    platform.stop_redis()
    run = stage.start(ITEMS)
    eventually(lambda: stage.api.get("/api/health").json() == {"status": "degraded", "redis": False, "workers": 0})
    platform.start_redis()
    assert stage.rest(run)["output"] == ITEMS["items"]
    assert set(deliveries(stage, "held")) == {1}
    eventually(lambda: stage.api.get("/api/health").json()["status"] == "ok")


def is_for(run, message):
    return run["id"].encode() in base64.b64decode(json.loads(message)["body"])


def test_a_message_that_is_delivered_twice_makes_one_call(new_stage):
    stage = new_stage(env={"CTXMESH_LEASE_SECONDS": "120"})
    redis = stage.platform.redis
    stage.agent("held", gate := Gate())
    stage.rest(stage.start_agent("echo"))  # the worker has offered its slots
    stage.platform.workers[0].send_signal(signal.SIGSTOP)
    eventually(lambda: stage.start_agent("echo") and redis.llen("ctxmesh"))  # its last read may still take one
    run = stage.start_agent("held")
    [message] = eventually(lambda: [each for each in redis.lrange("ctxmesh", 0, -1) if is_for(run, each)])
    stage.platform.workers[0].send_signal(signal.SIGCONT)
    stage.calls("held", at_least=1)
    redis.lpush("ctxmesh", message)
    stage.rest(stage.start_agent("echo"))
    gate.open()
    assert (stage.rest(run)["status"], len(stage.calls("held"))) == ("succeeded", 1)


def test_a_call_that_keeps_losing_its_worker_fails_its_run(new_stage):
    stage = new_stage(workers=1, env=SHORT_LEASE)
    stage.agent("poison", hang)
    run = stage.start_agent("poison")
    stage.calls("poison", at_least=1)
    stage.platform.sql("UPDATE runs_run SET lost_leases = 4")
    stage.platform.workers[0].kill()
    stage.platform.start_worker()
    assert (stage.rest(run)["error"]["type"], len(stage.calls("poison"))) == ("platform_error", 1)


def test_sigterm_lets_calls_finish_and_hands_back_those_that_outlast_the_grace(new_stage):
    stage = new_stage(workers=0, env={"CTXMESH_GRACE_SECONDS": "4"})
    platform, port = stage.platform, free_port()
    command = [*services.CTXMESH, "worker", "--health-port", str(port)]
    stage.agent("held", gate := Gate())
    stage.agent("slow", hang)
    worker = Process("worker", command, platform.directory / "draining.log", env=platform.env)
    try:
        finishing, outlasting = stage.start_agent("held", 1), stage.start_agent("slow")
        stage.calls("held", at_least=1), stage.calls("slow", at_least=1)
        assert httpx.get(f"http://127.0.0.1:{port}").status_code == 200
        os.kill(worker.pid, signal.SIGTERM)
        eventually(lambda: httpx.get(f"http://127.0.0.1:{port}").status_code == 503)
        gate.open()
        assert stage.rest(finishing)["output"] == 1
        eventually(lambda: stage.get(outlasting)["status"] == "queued")
    finally:
        worker.kill()
    assert stage.events(outlasting, "redelivery")[0]["data"] == {"reason": "worker_stopped"}


def test_nested_workflows_finish_on_one_slot(new_stage):
    stage = new_stage(concurrency=1, env={"CTXMESH_TIME_SLICE_SECONDS": "0"})
    stage.workflow([fan(parallelism=4), step("body")], name="inner")
    stage.workflow([{"name": "a", "workflowRef": "inner"}], name="middle")
    body = {"name": "body", "workflowRef": "middle", "input": {"items": "[item, item]"}}
    run = stage.run([fan(parallelism=4), body], ITEMS)
    assert run["output"] == [[1, 1], [2, 2], [3, 3], [4, 4]]


def test_calls_in_flight_hold_no_connection_and_a_backlog_waits_in_postgres(new_stage):
    stage = new_stage(concurrency=40)
    stage.agent("held", gate := Gate())
    stage.workflow([fan(parallelism=300), step("body", "held")], budget={"maxFanOut": 300, "maxTotalSpawns": 300})
    run = stage.start({"items": [*range(300)]})
    stage.calls("held", at_least=40)
    [(connections,)] = stage.platform.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    assert connections < 20
    assert stage.platform.redis.llen("ctxmesh") <= 100

    neighbour = Stage(stage.platform, stage.agents, "neighbour")
    assert neighbour.run([step("a", next="b"), step("b")])["status"] == "succeeded"
    assert len(stage.calls("held")) == 40
    gate.open()
    assert stage.rest(run)["output"] == [*range(300)]
