"""The backup and restore of docs/deploying.md."""

import re
import secrets
import subprocess
import sys
from pathlib import Path

from apps.devtools.stack import programs
from ctxmesh.client import Client
from tests.support.agents import hang
from tests.support.manifests import agent, registry, workflow
from tests.support.platform import ROOT, sql
from tests.support.waiting import eventually

BACK_UP, RESTORE = re.findall(r"(?ms)^```sh\n(pg_.*?)^```", (ROOT / "docs/deploying.md").read_text())


def test_a_run_in_progress_goes_on_from_a_restored_backup(new_platform, postgres, agents, tmp_path):
    def shell(script):
        path = f"{programs.locate(programs.POSTGRES).parent}:{Path(sys.executable).parent}:{platform.env['PATH']}"
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env={**platform.env, "PATH": path}, check=True)

    platform = new_platform(env={"CTXMESH_LEASE_SECONDS": "3"})
    steps = [{"name": "one", "agentRef": "first", "next": "two"}, {"name": "two", "agentRef": "second"}]
    with Client(platform.url, platform.env["CTXMESH_TOKEN"]) as sdk:
        members = [agent("first", agents.add("first")), agent("second", agents.add("second", hang))]
        sdk.apply([registry(), *members, workflow("flow", steps)])
        run = sdk.start_workflow("flow", "hello")
    eventually(lambda: agents.calls("second"))
    shell(BACK_UP)

    for process in (platform.server, *platform.workers):
        process.kill()
    platform.redis.flushall()
    database = f"restored_{secrets.token_hex(6)}"
    sql(postgres.url(), f"CREATE DATABASE {database}")
    platform.env["CTXMESH_DATABASE_URL"] = postgres.url(database)
    shell(RESTORE)

    agents.add("second")
    platform.start_worker(wait=False)
    platform.start_server()
    with Client(platform.url, platform.env["CTXMESH_TOKEN"]) as sdk:
        assert sdk.wait(run.id, 60).result() == "hello"
    assert len(agents.calls("first")) == 1
    assert len({call.headers["Idempotency-Key"] for call in agents.calls("second")}) == 1
