"""Starts `ctxmesh` from a fork server that has imported its libraries, which is most of the cost of starting.

Each is a real process, with its own id, signals and exit status, and it reads its own settings. Processes that the
tests start in other ways, as `cli` does, show that a cold start works too.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from contextlib import suppress

from apps.devtools.stack import processes, services

# These are what every process imports. None may need Django's settings or start a thread.
LIBRARIES = """
    aiohttp.web celery.app.base celery.app.trace celery.apps.worker celery.backends.redis celery.worker.consumer click
    cryptography.x509 ctxmesh.client ctxmesh.engine.local ctxmesh.engine.workflows.forks ctxmesh.manifests
    ctxmesh.resources.validation ctxmesh.wire django.contrib.admin django.contrib.postgres.fields
    django.core.handlers.asgi django.core.management django.db.backends.postgresql.base django.db.migrations django.test
    httpx jsonschema_rs jwt kombu.transport.redis psycopg_pool pygments.lexers pytest re2 redis.asyncio requests uvicorn
    uvloop yaml
""".split()  # noqa: SIM905
# No module above reads these variables on being imported, but for the size limits, which have MAX in their names.
READ_AFTER_FORK = ("CTXMESH_", "KUBECONFIG", "OTEL_", "PYTEST_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENAI_")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([*LIBRARIES, __name__])


def start(name, arguments, log, env):
    """Return the `Process` of a `ctxmesh` command. It starts cold if a library might read `env` on being imported."""
    changed = [key for key, value in env.items() if os.environ.get(key) != value]
    if all(key.startswith(READ_AFTER_FORK) and "_MAX_" not in key for key in changed):
        return ForkedProcess(name, arguments, log, env)
    return start_cold(name, arguments, log, env)


def start_cold(name, arguments, log, env):
    """Return the `Process` of a `ctxmesh` command in a new interpreter, as an operator would start it."""
    return processes.Process(name, [*services.CTXMESH, *arguments], log, env={**env, "PYTHONUNBUFFERED": "1"})


class ForkedProcess(processes.Process):
    """`python -m MODULE ARGUMENTS…`, which by default is `ctxmesh`."""

    def __init__(self, name, arguments, log, env, module=services.CTXMESH[-1]):
        log.touch()
        self.name, self.log, self._log_start, self._stop_signal = name, log, log.stat().st_size, signal.SIGTERM
        self._child = _Child(module, arguments, log, env)
        self.pid = self._child.pid
        watchdog = ["/bin/sh", "-c", processes._WATCHDOG, "KILL", str(self.pid)]
        self._watchdog = subprocess.Popen(watchdog, stdin=subprocess.PIPE, start_new_session=True)


class _Child:
    """A child of the fork server, with as much of the interface of `subprocess.Popen` as `Process` uses."""

    def __init__(self, module, arguments, log, env):
        self._process = _context.Process(target=_run, args=(module, arguments, log, env), name="MainProcess")
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("ctxmesh", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(module, arguments, log, env):
    gc.freeze()
    os.setsid()
    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
            stream.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["ctxmesh", *arguments]
    try:
        runpy.run_module(module, run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves without them
