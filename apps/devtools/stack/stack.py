"""Every part of the platform under one parent, with its data in one folder."""

import fcntl
import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

import click

from apps.devtools.stack import services
from apps.devtools.stack.ports import HOST, free_port, is_free
from apps.devtools.stack.processes import Process, StackError
from apps.devtools.stack.servers import Postgres, Redis
from ctxmesh.cli import envfile

ADMIN = "admin"


class Stack:
    """A whole platform that runs for the length of a `with` block. Other processes join it with its `settings`."""

    def __init__(self, directory: Path, port: int = 0, workers: int = 1, env: Mapping[str, str] | None = None) -> None:
        self.directory = directory.absolute()
        self.port = port or free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.workers: list[Process] = []
        self._worker_count = workers
        self._env = {**os.environ, **(env or {})}
        self._starters: dict[Process, Callable[[], Process]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            try:
                self._claim(cleanup)
                self._start(cleanup)
            except OSError as error:
                raise StackError(f"Cannot start in {self.directory}: {error}") from None
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start_worker(self) -> Process:
        log = self.directory / f"worker-{len(self.workers) + 1}.log"
        self.workers.append(self._keep(partial(services.start_worker, self._env, log)))
        return self.workers[-1]

    def replace_worker(self) -> Process:
        """Kill the newest worker with no warning, start another, and return the one that was killed."""
        killed = self.workers[-1]
        killed.kill()
        del self._starters[killed]
        self.start_worker()
        return killed

    def supervise(self) -> NoReturn:
        """Start again whatever stops."""
        while True:
            time.sleep(1)
            for process in [each for each in self._starters if not each.running]:
                click.echo(f"{process.name} stopped, and is being started again. See {process.log}", err=True)
                self._starters = {start() if each is process else each: start for each, start in self._starters.items()}

    def _claim(self, cleanup: ExitStack) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = cleanup.enter_context((self.directory / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StackError(f"Another ctxmesh is using {self.directory}. Stop it, or pass --data-dir.") from None
        (self.directory / "env").unlink(missing_ok=True)
        if not is_free(self.port):
            raise StackError(f"Port {self.port} is not free. Choose another with --port.")

    def _start(self, cleanup: ExitStack) -> None:
        # Ports and secrets are kept, so that processes which joined by hand carry on after a restart.
        state_file = self.directory / "state.json"
        state = json.loads(state_file.read_text()) if state_file.exists() else {}
        for name in ("postgres_password", "redis_password", "secret_key"):
            state.setdefault(name, secrets.token_hex())
        state.setdefault("admin_password", secrets.token_hex(10))
        for name in ("postgres_port", "redis_port"):
            state[name] = free_port(state.get(name))
        envfile.write_privately(state_file, json.dumps(state))

        postgres = Postgres(state["postgres_port"], state["postgres_password"])
        redis = Redis(state["redis_port"], state["redis_password"])
        self.admin_password: str = state["admin_password"]
        self._env = {
            "CTXMESH_SECRETS_DIR": str(self.directory / "secrets"),
            **self._env,
            "CTXMESH_URL": self.url,
            "CTXMESH_DATABASE_URL": postgres.url(),
            "CTXMESH_REDIS_URL": redis.url,
            "CTXMESH_SECRET_KEY": state["secret_key"],
            "CTXMESH_RATE_LIMIT": "0",
        }
        cleanup.callback(self._stop)
        self._keep(partial(postgres.start, self.directory))
        self._keep(partial(redis.start, self.directory))
        services.migrate(self._env, self.directory / "migrate.log")
        api = self._keep(partial(services.start_api, self._env, self.directory / "serve.log", self.port))
        for _ in range(self._worker_count):
            self.start_worker()
        if "token" not in state:
            state["token"] = self._create_admin()
            envfile.write_privately(state_file, json.dumps(state))
        services.wait_for_api(api, self.url)
        for worker in self.workers:
            services.wait_for_worker(worker)

        self.token: str = state["token"]
        self.settings = {name: value for name, value in self._env.items() if name.startswith(("CTXMESH_", "OTEL_"))}
        self.settings.update(CTXMESH_TOKEN=self.token, CTXMESH_ADMIN_PASSWORD=self.admin_password)
        envfile.write(self.directory / "env", self.settings)
        cleanup.callback((self.directory / "env").unlink, missing_ok=True)

    def _create_admin(self) -> str:
        env = {**self._env, "DJANGO_SUPERUSER_PASSWORD": self.admin_password}
        run = partial(subprocess.run, env=env, capture_output=True, text=True)
        # This fails, harmlessly, if an interrupted start has made the user already.
        run([*services.CTXMESH, "createsuperuser", "--skip-checks", "--noinput", "--username", ADMIN, "--email", ""])
        issued = run([*services.CTXMESH, "token", "create", ADMIN, "--superuser"])
        if issued.returncode:
            raise StackError(f"No token could be made for {ADMIN}: {issued.stderr}")
        return str(issued.stdout.strip())

    def _keep(self, start: Callable[[], Process]) -> Process:
        process = start()
        self._starters[process] = start
        return process

    def _stop(self) -> None:
        """Stop the processes in reverse, so that workers finish their calls before the API and the servers go."""
        for process in reversed(self._starters):
            process.stop()


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Let SIGINT and SIGTERM end the block quietly, even where a shell started it with SIGINT ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
