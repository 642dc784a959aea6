"""Chains, chords and timers carry runs to their end, with no sweeper to make up for them."""

import base64
import json
import sys
import threading
from contextlib import contextmanager
from uuid import uuid4

import pytest
import redis

from apps.devtools.stack.processes import Process
from apps.runs.dispatch import admission, timers
from apps.runs.dispatch.fairness import SlotUsage
from tests.support.agents import hang
from tests.support.platform import ROOT, Platform
from tests.support.stage import failing, fan, step
from tests.support.teams import asks, delegate, form_team, outcomes
from tests.support.waiting import eventually

# Every call outlasts this time slice.
SETTINGS = {"CTXMESH_SWEEP_SECONDS": "0", "CTXMESH_TIME_SLICE_SECONDS": "0.000001"}


@pytest.fixture(scope="module")
def platform(migrated_postgres, tmp_path_factory):
    """Its one worker is started by Celery's own command."""
    with Platform(migrated_postgres, tmp_path_factory.mktemp("platform"), workers=0, env=SETTINGS) as platform:
        command = [sys.executable, "-m", "celery", "-A", "ctxmesh_project", "--workdir", ROOT, "worker", "-c", "16"]
        worker = Process("celery", list(map(str, command)), platform.directory / "celery.log", env=platform.env)
        try:
            eventually(lambda: platform.sql("SELECT 1 FROM runs_worker WHERE slots = 16"), timeout=90)
            yield platform
            assert worker.stop() == 0
        finally:
            worker.kill()


@contextmanager
def messages(platform):
    """Gathers each message that is put in the broker as (task, run, if a task sent it, if it is in a chord)."""
    seen, client = [], redis.Redis.from_url(platform.env["CTXMESH_REDIS_URL"])
    with client, client.monitor() as monitor:

        def read():
            while (command := monitor.next_command()["command"]) != "ECHO end":
                if command.startswith("LPUSH ctxmesh "):
                    message = json.loads(command.removeprefix("LPUSH ctxmesh "))
                    (_, run_id, *_), _, embedded = json.loads(base64.b64decode(message["body"]))
                    task, sender = message["headers"]["task"].removeprefix("ctxmesh."), message["headers"]["parent_id"]
                    seen.append((task, run_id, bool(sender), bool(embedded["chord"])))

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        yield seen
        client.echo("end")
        reader.join()


def test_after_each_slow_step_the_next_link_of_its_chain_moves_the_workflow_on(stage):
    with messages(stage.platform) as seen:
        run = stage.run([step("a", next="b"), step("b", next="c"), step("c")], {"n": 1})
    assert run["output"] == {"n": 1}
    assert [(task, from_a_task) for task, run_id, from_a_task, _ in seen if run_id == run["id"]] == [
        ("execute", False),
        *[("resume", True)] * 3,
    ]


def test_a_map_travels_as_one_chord_whose_callback_joins_it(stage):
    with messages(stage.platform) as seen:
        run = stage.run([fan(parallelism=4), step("body")], {"items": [1, 2, 3, 4]})
    assert run["output"] == [1, 2, 3, 4]
    assert [(task, in_chord) for task, _, _, in_chord in seen] == [
        ("execute", False),
        *[("execute", True)] * 4,
        ("resume", False),
    ]


def test_nested_maps_delegations_and_races_all_come_back(stage):
    stage.agent("boss", asks([delegate("echo", 1), delegate("echo", 2)], delegate("echo", 3)))
    stage.agent("picky", lambda call: {"output": 1} if call.input == 1 else failing()(call))
    form_team(stage, "boss", ["echo"])
    assert outcomes(stage.rest(stage.start_agent("boss"))) == [1, 2, 3]
    stage.workflow([fan(parallelism=3, completion="any"), step("body", "picky")], name="inner")
    body = {"name": "body", "workflowRef": "inner", "input": {"items": "[0, 1, 2]"}}
    run = stage.run([fan(parallelism=2), body], {"items": [1, 2, 3]}, budget={"maxTotalSpawns": 50})
    assert run["output"] == [[1]] * 3


def test_timers_bring_retries_and_timeouts(stage):
    stage.agent("broken", failing()), stage.agent("stuck", hang)
    retried = step("a", "broken", retries=2, retryDelaySeconds=0.05, onError="b")
    run = stage.run([retried, step("b", "stuck", timeoutSeconds=0.2)])
    assert (run["error"]["type"], stage.steps(run)) == ("timeout", ["a", "a", "a", "b"])


def test_a_timer_is_in_redis_while_it_is_needed_and_is_rebuilt_after_a_flush(stage):
    def timers_of(run):
        return [each for each in server.zrange(timers.TIMERS, 0, -1) if run["id"].replace("-", "") in each.decode()]

    server = stage.platform.redis
    run = stage.run([step("a", approval=True)])
    before = eventually(lambda: timers_of(run))
    server.flushall()
    assert eventually(lambda: timers_of(run)) == before
    stage.decide(run)
    assert stage.rest(run)["status"] == "succeeded"
    eventually(lambda: not timers_of(run))


def test_the_report_of_a_worker_that_has_stopped_is_deleted(stage):
    stopped = uuid4()
    admission.report(stage.platform.redis, stopped, SlotUsage(0, {}, valid_until=0))
    stage.rest(stage.start_agent("echo"))
    assert not stage.platform.redis.hexists(admission.FLEET, str(stopped))
