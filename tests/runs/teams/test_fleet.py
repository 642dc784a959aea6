"""Teams on a platform of their own, where slots are few, workers race and workers die."""

import asyncio
import threading
from collections import Counter

import pytest
from aiohttp import web

from tests.support.platform import Platform
from tests.support.stage import Gate, Stage, fan, step
from tests.support.teams import asks, delegate, form_team, outcomes, seat, start_team
from tests.support.waiting import eventually

UNSLICED = {"CTXMESH_TIME_SLICE_SECONDS": "0"}


@pytest.fixture(scope="module")
def idle(migrated_postgres, tmp_path_factory):
    with Platform(migrated_postgres, tmp_path_factory.mktemp("fleet"), workers=0) as platform:
        yield platform


@pytest.fixture
def stage(idle, agents, namespace):
    """Each test starts its own workers."""
    yield Stage(idle, agents, namespace)
    for worker in idle.workers:
        worker.kill()


@pytest.mark.parametrize("env", [{}, UNSLICED], ids=["sliced", "unsliced"])
def test_three_levels_of_delegation_finish_on_one_slot(stage, env):
    stage.platform.start_worker(1, env)
    for name, below in [("boss", "lead"), ("lead", "aide"), ("aide", "echo")]:
        stage.agent(name, asks([delegate(below)] * 2))
    form_team(stage, "boss", [seat("lead", delegateTo=["aide"]), seat("aide", delegateTo=["echo"]), "echo"])
    run = stage.rest(start_team(stage))
    assert run["status"] == "succeeded"
    assert Counter((each["spawnDepth"], each["status"]) for each in stage.children(run)) == {
        (1, "succeeded"): 2,
        (2, "succeeded"): 4,
        (3, "succeeded"): 8,
    }


def test_hundreds_of_waiting_supervisors_hold_no_slot_and_no_connection(stage):
    async def later(call):
        return web.Response(status=202)

    platform = stage.platform
    platform.start_worker(4)
    stage.agent("later", later, timeoutSeconds=3600)
    stage.agent("boss", asks(delegate("later")))
    form_team(stage, "boss", ["later"])
    budget = {"maxFanOut": 200, "maxTotalSpawns": 400}
    stage.workflow([fan(parallelism=200), step("body", "boss")], budget=budget)
    run = stage.start({"items": list(range(200))})

    waiting = "SELECT count(*) FROM runs_run WHERE root_id = %s AND status = 'waiting' AND worker_id IS NULL"
    eventually(lambda: platform.sql(waiting, [run["id"]]) == [(401,)], timeout=120, interval=0.5)
    assert stage.rest(stage.start_agent("echo", "free"))["output"] == "free"
    [(connections,)] = platform.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    assert connections < 30
    assert stage.cancel(run)["status"] == "cancelled"


def test_a_worker_killed_at_each_call_leads_to_no_second_sub_run(stage):
    """The first delivery of every call but the very first hangs, and its worker is killed."""
    delivered, hanging = set(), threading.Semaphore(0)

    def fatal(handler):
        async def once(call):
            if (key := call.headers["Idempotency-Key"]) not in delivered:
                delivered.add(key)
                if len(delivered) > 1:
                    hanging.release()
                    await asyncio.Event().wait()
            return handler(call)

        return once

    stage.agent("boss", fatal(asks(delegate("aide", "a"), delegate("aide", "b"))))
    stage.agent("aide", fatal(lambda call: {"output": call.input}))
    form_team(stage, "boss", ["aide"])
    run = start_team(stage)
    for env in [{}, UNSLICED] * 2:
        worker = stage.platform.start_worker(env={**env, "CTXMESH_LEASE_SECONDS": "1"})
        assert hanging.acquire(timeout=60)
        worker.kill()
    stage.platform.start_worker(env={"CTXMESH_LEASE_SECONDS": "1"})
    assert outcomes(stage.rest(run)) == ["a", "b"]
    assert (len(stage.children(run)), len(stage.events(run, "delegation")), len(delivered)) == (2, 2, 5)


def test_two_workers_never_spawn_past_the_budget_or_call_past_max_concurrency(stage):
    for env in ({}, UNSLICED):
        stage.platform.start_worker(30, env)
    in_flight = []

    def leaf(call):
        in_flight.append(sum(not each.finished for each in stage.agents.calls("leaf")))
        return {"output": "done"}

    stage.agent("leaf", leaf, maxConcurrency=2)
    stage.agent("racer", racers := Gate(asks(delegate("leaf"))))
    stage.agent("boss", asks([delegate("racer")] * 50))
    limits = {"spawnBudget": {"maxFanOut": 50, "maxTotalSpawns": 70}, "routing": {"maxDelegations": 1000}}
    form_team(stage, "boss", [seat("racer", delegateTo=["leaf"]), "leaf"], **limits)
    run = start_team(stage)
    stage.calls("racer", 50)
    racers.open()
    assert stage.rest(run)["status"] == "succeeded"
    below = stage.children(run)
    assert Counter(outcomes(each)[0] for each in below[:50]) == {"done": 20, "total_spawns_exceeded": 30}
    assert (len(below), len(in_flight)) == (70, 20)
    assert max(in_flight) <= 2
