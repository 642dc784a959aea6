"""The database backend by itself, directly and through PgBouncer."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from django.db import OperationalError, connection, transaction

from apps.core import prepared
from apps.core.postgres import base
from apps.core.postgres import connection as connection_module
from apps.devtools.stack.ports import HOST, free_port
from tests.support.platform import TEMPLATE, cli, sql
from tests.support.servers import pgbouncer
from tests.support.waiting import eventually

DEADLINES = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')"


@pytest.fixture(params=["direct", "session", "transaction"])
def url(request, postgres, django_db_setup, django_db_blocker, tmp_path, monkeypatch):
    """Django's connection goes this way for the test."""
    with ExitStack() as stack:
        stack.enter_context(django_db_blocker.unblock())
        direct = request.param == "direct"
        port = postgres.port if direct else stack.enter_context(pgbouncer(postgres, tmp_path, request.param))
        connection.close(), connection.close_pool()
        monkeypatch.setitem(connection.settings_dict, "PORT", port)
        yield postgres.url(connection.settings_dict["NAME"]).replace(f":{postgres.port}/", f":{port}/")
        connection.close(), connection.close_pool()


def test_a_transaction_has_deadlines_and_leaves_nothing_in_a_poolers_sessions(url):
    with transaction.atomic():
        assert prepared.execute(DEADLINES).fetchall() == [("5s", "1min")]
    assert sql(url, f"{DEADLINES}, (SELECT count(*) FROM pg_prepared_statements)") == [("0", "0", 0)]


def test_a_slow_statement_is_not_taken_for_silence(url):
    assert prepared.execute("SELECT 1 FROM pg_sleep(%s)", [connection_module.SILENCE_SECONDS + 0.5]).fetchone() == (1,)


def test_a_statement_outside_a_transaction_has_a_deadline_too(url, monkeypatch):
    connection.ensure_connection()
    monkeypatch.setattr(connection_module, "STATEMENT_SECONDS", 0.3 - connection_module.SILENCE_SECONDS)
    with pytest.raises(OperationalError, match="did not finish a statement"):
        prepared.execute("SELECT pg_sleep(2)")


def test_a_transaction_that_idled_too_long_is_an_outage_and_no_bug(url, postgres):
    def idle():
        prepared.execute("SET LOCAL idle_in_transaction_session_timeout = 100")
        [(pid,)] = prepared.execute("SELECT pg_backend_pid()")
        eventually(lambda: not sql(postgres.url(), "SELECT 1 FROM pg_stat_activity WHERE pid = %s", [pid]))
        prepared.execute("SELECT 1")

    with pytest.raises(OperationalError), transaction.atomic():
        idle()


def test_a_long_job_is_done_by_one_at_a_time(url, postgres):
    entered = threading.Event()

    def second():
        with base.exclusive("job"):
            entered.set()

    askers = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT pg_try_advisory%'"
    with ThreadPoolExecutor() as pool, base.exclusive("job"):
        waiting = pool.submit(second)
        eventually(lambda: len(sql(postgres.url(), askers)) == 2)
        assert not entered.is_set()
    waiting.result()
    assert entered.is_set()


def test_a_migration_outwaits_the_deadlines(migrated_postgres):
    sql(migrated_postgres.url(), f"CREATE DATABASE patient TEMPLATE {TEMPLATE}")
    url = migrated_postgres.url("patient")
    waited = "SELECT 1 FROM pg_locks WHERE waitstart < now() - make_interval(secs => %s)"
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as holder:
        holder.execute("LOCK django_migrations")
        migration = pool.submit(cli, "migrate", env={"CTXMESH_DATABASE_URL": url})
        eventually(lambda: migration.done() or sql(url, waited, [connection_module.LOCK_SECONDS + 0.2]), 90, 0.2)
    assert migration.result().returncode == 0, migration.result().stderr


def test_a_command_says_why_each_host_failed(postgres):
    closed = free_port()
    url = f"postgresql://ctxmesh:wrong-password@{HOST}:{closed},{HOST}:{postgres.port}/postgres"
    result = cli("migrate", env={"CTXMESH_DATABASE_URL": url})
    assert (result.returncode, result.stderr[:30]) == (1, "Error: Cannot use the database")
    assert f"port {closed} failed" in result.stderr
    assert "password authentication failed" in result.stderr
    assert "wrong-password" not in result.stderr
