"""The platform's own processes, started as an operator would start them."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import httpx

from apps.devtools.stack.ports import HOST
from apps.devtools.stack.processes import Process

# -P keeps the working folder off the import path, where a user's own `apps` would hide ours.
CTXMESH = (sys.executable, "-P", "-m", "ctxmesh")


def migrate(env: Mapping[str, str], log: Path) -> None:
    Process("The migration", [*CTXMESH, "migrate"], log, env=env).finish()


def start_api(env: Mapping[str, str], log: Path, port: int) -> Process:
    return Process("The API", [*CTXMESH, "serve", "--host", HOST, "--port", str(port)], log, env=env)


def start_worker(env: Mapping[str, str], log: Path, concurrency: int | None = None) -> Process:
    options = ["--concurrency", str(concurrency)] if concurrency else []
    return Process("A worker", [*CTXMESH, "worker", *options], log, env={**env, "PYTHONUNBUFFERED": "1"})


def wait_for_api(api: Process, url: str) -> None:
    with httpx.Client(base_url=url, trust_env=False) as http:

        def is_healthy() -> bool:
            try:
                return http.get("/api/health").is_success
            except httpx.TransportError:
                return False

        api.wait_until(is_healthy)


def wait_for_worker(worker: Process) -> None:
    worker.wait_until(lambda: re.search(r"\bready\b", worker.output()))
