"""`ctxmesh dev` and `ctxmesh demo`, as a user starts them."""

import re
import signal
import stat
from contextlib import contextmanager

import httpx
import psutil

from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from apps.devtools.stack.services import CTXMESH
from ctxmesh.cli import envfile
from ctxmesh.client import Client
from tests.support.manifests import agent
from tests.support.platform import cli, unconfigured_environment


@contextmanager
def dev(folder, port, stop_with):
    command = [*CTXMESH, "dev", "--port", str(port)]
    process = Process(
        "dev", command, folder / "dev.log", stop_signal=stop_with, cwd=folder, env=unconfigured_environment()
    )
    try:
        process.wait_until((folder / ".ctxmesh/env").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        settings = envfile.read(folder / ".ctxmesh/env")
        with Client(settings["CTXMESH_URL"], settings["CTXMESH_TOKEN"]) as client:
            yield client, settings, children
    finally:
        code = process.stop()
    assert code == 0, process.output()
    assert [each for each in children if each.is_running()] == []
    assert not (folder / ".ctxmesh/env").exists()


def test_dev_keeps_data_across_a_restart_revives_its_worker_and_stops_cleanly(tmp_path, agents):
    port = free_port()
    with dev(tmp_path, port, signal.SIGTERM) as (client, first_settings, _):
        assert stat.S_IMODE((tmp_path / ".ctxmesh/env").stat().st_mode) == 0o600
        client.apply([agent("echo", agents.add("echo"))])
        assert "Another ctxmesh is using" in cli("dev", "--port", 0, cwd=tmp_path).stderr
        assert log_in(client.url, first_settings["CTXMESH_ADMIN_PASSWORD"]).status_code == 302

    with dev(tmp_path, port, signal.SIGINT) as (_, settings, children):
        assert settings == first_settings
        next(each for each in children if "worker" in each.cmdline()).kill()
        assert cli("run", "agent/echo", "--input", "7", cwd=tmp_path).stdout == "7\n"


def log_in(url, password):
    with httpx.Client(base_url=url) as browser:
        csrf = browser.get("/admin/login/").cookies["csrftoken"]
        return browser.post(
            "/admin/login/", data={"username": "admin", "password": password, "csrfmiddlewaretoken": csrf}
        )


def test_the_demo_shows_each_feature_then_exits_and_leaves_nothing(tmp_path):
    result = cli("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)}, timeout=150)
    assert result.returncode == 0, result.stdout + result.stderr
    for expected in (
        '"outcome": "paid", "euros": 74.6',
        "kill -9",
        "✗ audit agent/auditor failed",
        '"outcome": "held", "euros": 802.55, "reason": "The receipt archive is offline."',
        "front-desk> The hotel limit is 180 EUR. The taxi limit is 60 EUR.",
        "front-desk hands the conversation to payroll",
        "payroll> Still payroll here.",
    ):
        assert expected in result.stdout
    assert re.search(r"Of 10 agent calls, [12] came again", result.stdout)
    assert list(tmp_path.iterdir()) == []
