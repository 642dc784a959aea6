"""PostgreSQL is pooled, fails over, turns read-only and goes silent, all for real."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.support.manifests import agent, manifest
from tests.support.models import silence
from tests.support.platform import TEMPLATE, Platform, cli, sql
from tests.support.servers import Pair, Relay, by_port, pgbouncer
from tests.support.stage import Gate, Stage, fan, refusal, step
from tests.support.waiting import eventually

ITEMS = {"items": [1, 2, 3, 4]}
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
THREADS = 8


def health(stage):
    response = stage.api.get("/api/health")
    return response.json()["status"] if response.status_code == 200 else response.status_code


def repeated_calls(stage, agent):
    return [key for key, n in Counter(call.headers["Idempotency-Key"] for call in stage.calls(agent)).items() if n > 1]


def start_until_accepted(stage, key):
    """As a client does, which sends again what got a 503."""

    def attempt():
        response = stage.post("/api/workflows/flow/runs", headers={"Idempotency-Key": key}, input=ITEMS)
        if response.status_code == 503:
            return None
        return response.raise_for_status().json()

    return eventually(attempt, 60)


@pytest.fixture(scope="module")
def relay(migrated_postgres):
    with Relay(migrated_postgres.port) as relay:
        yield relay


@pytest.fixture(scope="module")
def relayed_platform(migrated_postgres, relay, tmp_path_factory):
    directory, env = tmp_path_factory.mktemp("platform"), {"CTXMESH_LEASE_SECONDS": "4"}
    with Platform(migrated_postgres, directory, env=env, route=by_port(relay.port)) as platform:
        yield platform


@pytest.fixture
def stage(relayed_platform, agents, namespace):
    """On a platform that the tests of this file share, break and mend."""
    return Stage(relayed_platform, agents, namespace)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_workflows_run_through_pgbouncer(mode, migrated_postgres, new_platform, agents, namespace, tmp_path):
    with pgbouncer(migrated_postgres, tmp_path, mode) as port:
        stage = Stage(new_platform(route=by_port(port)), agents, namespace)
        stage.workflow([step("a", next="fan"), fan(parallelism=4), step("body")])
        with ThreadPoolExecutor(THREADS) as pool:
            runs = list(pool.map(lambda _: stage.rest(stage.start(ITEMS)), range(24)))
        assert [run["output"] for run in runs] == [ITEMS["items"]] * 24
        assert (len(stage.calls("echo")), health(stage)) == (24 * 5, "ok")


@pytest.fixture
def pair(tmp_path):
    with Pair(tmp_path) as pair:
        yield pair


def test_a_standby_is_promoted_under_load_and_no_run_fails(pair, new_platform, agents, namespace, tmp_path):
    stage = Stage(new_platform(postgres=pair, route=lambda url: url.partition("?")[0]), agents, namespace)
    stage.agent("held", gate := Gate())
    stage.workflow([step("a", next="fan"), fan(parallelism=2), step("body")])
    held = [stage.start_agent("held", n) for n in range(10)]
    stage.calls("held", at_least=10)

    with pgbouncer(pair.standby, tmp_path, "session") as port, ThreadPoolExecutor(4) as pool:
        # PgBouncer now remembers a read-only server's greeting.
        pooled = by_port(port)(pair.standby.url(TEMPLATE))
        assert sql(pooled, "SELECT pg_is_in_recovery()") == [(True,)]

        starts = pool.map(lambda n: start_until_accepted(stage, f"key-{n}"), range(100))
        stage.calls("echo", at_least=20)
        pair.primary_process.send_signal(signal.SIGQUIT)
        pair.primary_process.wait()
        gate.open()
        assert health(stage) == 503
        assert len(stage.calls("echo")) < 500, "the load had ended before the failover"
        pair.promote()
        runs = list(starts)
        assert cli("migrate", "--check", env={"CTXMESH_DATABASE_URL": pooled}).returncode == 0

    assert [stage.rest(run)["output"] for run in runs] == [ITEMS["items"]] * 100
    assert [stage.rest(run)["output"] for run in held] == [*range(10)]
    assert stage.platform.sql("SELECT status, count(*) FROM runs_run GROUP BY status") == [("succeeded", 610)]
    assert repeated_calls(stage, "held") == []
    eventually(lambda: health(stage) == "ok")


@contextmanager
def read_only(postgres):
    def set_to(value):
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            admin.execute("SELECT pg_reload_conf()")
        eventually(lambda: sql(postgres.url(), "SHOW transaction_read_only") == [(value,)])

    try:
        set_to("on")
        yield
    finally:
        set_to("off")


@pytest.mark.parametrize("first_to_notice", ["a write", "the health check"])
def test_a_server_that_turns_read_only_gives_503_until_it_takes_writes(first_to_notice, stage, migrated_postgres):
    stage.agent("held", gate := Gate())
    run = stage.start_agent("held", "kept")
    stage.calls("held", at_least=1)
    with read_only(migrated_postgres):
        gate.open()
        if first_to_notice == "a write":
            assert refusal(stage.post("/api/runs", agent="echo", input=1)) == (503, "unavailable")
        else:
            assert health(stage) == 503
        assert stage.api.get("/admin/", headers={"Cookie": f"sessionid={'a' * 32}"}).status_code == 503
    eventually(lambda: health(stage) == "ok")
    assert (stage.rest(run)["output"], len(stage.calls("held"))) == ("kept", 1)


def test_an_answer_and_the_cost_of_an_aborted_request_wait_out_an_outage(stage, models, migrated_postgres):
    provider = {**models.add("bot", [silence]), "price": {"inputPerMillion": 1000, "outputPerMillion": 0}}
    route = manifest("ModelRoute", "route", None, {"providers": [provider]})
    stage.apply(route, agent("bot", model={"routeRef": "route"}))
    stage.agent("held", gate := Gate())
    answered, aborted = stage.start_agent("held", "kept"), stage.start_agent("bot", "x" * 4000)
    eventually(lambda: models.asked("bot") and stage.calls("held"))

    [worker] = stage.platform.workers
    worker.send_signal(signal.SIGSTOP)  # so that it hears of the cancel only once it cannot write
    stage.cancel(aborted)
    with read_only(migrated_postgres):
        gate.open()
        worker.send_signal(signal.SIGCONT)
        complaints = [f"Cannot record the call of run {run['id']}" for run in (answered, aborted)]
        eventually(lambda: all(each in worker.output() for each in complaints), 60)
    eventually(lambda: health(stage) == "ok")
    assert (stage.rest(answered)["output"], len(stage.calls("held"))) == ("kept", 1)
    assert eventually(lambda: stage.get(aborted)["usage"]["costUsd"]) == pytest.approx(1, abs=0.1)


def test_dropped_idle_connections_cost_no_503(stage):
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda _: stage.api.get("/api/runs"), range(4 * THREADS)))
    assert stage.platform.sql(f"SELECT pg_terminate_backend(pid, 30000) {OTHERS}")
    assert [stage.api.get("/api/runs").status_code for _ in range(THREADS + 1)] == [200] * (THREADS + 1)
    assert stage.rest(stage.start_agent("echo", 1))["output"] == 1


def test_a_silent_database_gives_503_and_everything_recovers_by_itself(stage, relay):
    stage.agent("held", gate := Gate())
    run = stage.start_agent("held", "kept")
    stage.calls("held", at_least=1)
    with relay.silence(), ThreadPoolExecutor(5 * THREADS) as pool:
        gate.open()
        paths = ["/api/runs"] * 4 * THREADS + ["/api/health"] * THREADS
        assert set(pool.map(lambda path: refusal(stage.api.get(path)), paths)) == {(503, "unavailable")}
    eventually(lambda: health(stage) == "ok")
    assert (stage.rest(run)["output"], len(stage.calls("held"))) == ("kept", 1)
    assert stage.rest(stage.start_agent("echo", 1))["output"] == 1


def test_a_held_lock_blocks_neither_the_health_check_nor_another_namespace_and_gives_503(stage):
    neighbour = Stage(stage.platform, stage.agents, f"other-{stage.namespace}")
    neighbour.agent("other", other_gate := Gate())
    other = neighbour.start_agent("other")
    stage.agent("held", gate := Gate())
    stage.workflow([fan(parallelism=12), step("body", "held")], budget={"maxFanOut": 12})
    run = stage.start({"items": [*range(12)]})
    stage.calls("held", at_least=12), stage.calls("other", at_least=1)

    def blocked():
        return len(stage.platform.sql(f"SELECT 1 {OTHERS} AND wait_event_type = 'Lock'"))

    with ThreadPoolExecutor(THREADS) as pool, psycopg.connect(stage.platform.database_url) as holder:
        holder.execute("SELECT FROM runs_stream WHERE namespace = %s FOR UPDATE", [stage.namespace])
        cancels = [pool.submit(stage.api.post, f"/api/runs/{run['id']}/cancel") for _ in range(THREADS // 2)]
        eventually(lambda: blocked() == THREADS // 2)  # all that one user may take
        assert (health(stage), any(each.done() for each in cancels)) == ("ok", False)
        gate.open()
        assert {refusal(each.result()) for each in cancels} == {(503, "unavailable")}
        eventually(lambda: blocked() == THREADS // 2)
        other_gate.open()
        assert neighbour.rest(other)["status"] == "succeeded"
    assert (stage.rest(run)["output"], repeated_calls(stage, "held")) == ([*range(12)], [])


def test_an_api_that_is_cut_off_in_a_transaction_loses_its_locks(stage, relay):
    stage.agent("held", gate := Gate())
    run = stage.start_agent("held", "kept")
    stage.calls("held", at_least=1)
    relay.cut_at = b"cancelled"  # the statement that saves the cancel, with the tree locked
    assert refusal(stage.api.post(f"/api/runs/{run['id']}/cancel")) == (503, "unavailable")
    gate.open()
    assert stage.rest(run)["output"] == "kept"
