import os
import shutil
import stat
import subprocess
import sys

import psutil
import psycopg
import pytest
import redis
from django.conf import settings
from django.db import connection

from apps.devtools.stack import programs
from apps.devtools.stack.processes import Process, StackError
from apps.devtools.stack.servers import Postgres, Redis
from tests.support.platform import sql
from tests.support.waiting import eventually


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_test_database_and_redis_are_real_servers(db):
    assert connection.pg_version >= 150000
    assert redis.Redis.from_url(settings.REDIS_URL).ping()


def test_servers_refuse_a_wrong_password(postgres, redis_server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(Postgres(postgres.port, "wrong").url())
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(Redis(redis_server.port, "wrong").url).ping()


def test_data_in_a_closed_folder_survives_a_restart_and_the_folder_stays_closed(tmp_path):
    closed = tmp_path / "closed földer"
    closed.mkdir(mode=0o700)
    postgres = Postgres()
    first = postgres.start(closed, durable=False)
    sql(postgres.url(), "CREATE TABLE kept AS SELECT 7")
    first.stop()
    second = postgres.start(closed)
    try:
        assert sql(postgres.url(), "SELECT *, current_setting('fsync') FROM kept") == [(7, "on")]
    finally:
        second.stop()
    assert (stat.S_IMODE(closed.stat().st_mode), closed.stat().st_uid) == (0o700, os.geteuid())


def test_nothing_is_left_running_when_the_parent_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from apps.devtools.stack.servers import Postgres, Redis;"
        "here = pathlib.Path(sys.argv[1]); kept = Postgres().start(here, durable=False), Redis().start(here);"
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as parent:
        parent.stdout.readline()
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert {"postgres", "redis-server"} <= {each.name() for each in descendants}
        parent.kill()
    eventually(lambda: all(map(has_ended, descendants)))


def test_a_process_that_stops_early_is_reported_with_its_output(tmp_path):
    process = Process("It", ["sh", "-c", "echo no room left"], tmp_path / "log")
    with pytest.raises(StackError, match=r"(?s)It stopped before it was ready.*no room left"):
        process.wait_until(lambda: False)


def test_a_missing_program_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(StackError, match=r"redis-server 6 or later is needed.* install .*redis"):
        programs.locate(programs.REDIS)
