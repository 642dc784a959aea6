"""A whole platform of real processes, with a database and a Redis server of its own."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psycopg
import redis

from apps.devtools.stack import services
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.servers import Postgres, Redis

ROOT = Path(__file__).parents[2]
TEMPLATE = "migrated"


def unconfigured_environment():
    """This process's environment, without any setting of the product."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith("CTXMESH_TEST_") or not name.startswith(("CTXMESH_", "OTEL_", "KUBECONFIG"))
    }


def cli(*arguments, env=None, **options):
    """Run `ctxmesh` to its end, with no setting but those in `env`. Options go to `subprocess.run`."""
    options = {"input": "", "timeout": 90, "encoding": "utf-8", **options}
    env = {**unconfigured_environment(), **(env or {})}
    return subprocess.run([*services.CTXMESH, *map(str, arguments)], env=env, capture_output=True, **options)


def sql(url, query, params=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, params)
        return cursor.fetchall() if cursor.description else []


def create_template(postgres, directory):
    """The migrated database that each platform copies."""
    sql(postgres.url(), f"CREATE DATABASE {TEMPLATE}")
    env = {**unconfigured_environment(), "CTXMESH_DATABASE_URL": postgres.url(TEMPLATE)}
    services.migrate(env, directory / "migrate.log")


@contextmanager
def standalone(*, durable=True, **options):
    """A platform outside pytest, on a PostgreSQL server of its own."""
    with tempfile.TemporaryDirectory(prefix="ctxmesh-") as folder, ExitStack() as stack:
        postgres, directory = Postgres(), Path(folder)
        stack.callback(postgres.start(directory, durable=durable).stop)
        create_template(postgres, directory)
        yield stack.enter_context(Platform(postgres, directory, **options))


class Platform:
    """A context manager. `api` is an httpx client with a superuser's token, and `env` joins a process to it all.

    `server`, `workers` and `start_worker()` give `Process`es: `kill()`, `stop()`, `send_signal()`, `output()`, `pid`.
    `route` turns the database's URL into the one that those processes get, for a test that puts something in between.
    """

    def __init__(self, postgres, directory, workers=1, concurrency=None, env=None, route=str):
        self.directory = directory
        self.workers = []
        self._postgres, self._redis = postgres, Redis()
        self._database = f"platform_{secrets.token_hex(6)}"
        self._port = free_port()
        self._first_workers = [concurrency] * workers
        self._processes = []
        self._issuing = threading.Lock()
        self.url = f"http://{HOST}:{self._port}"
        self.database_url = postgres.url(self._database)
        self.secrets_dir = directory / "secrets"
        self.env = {
            **unconfigured_environment(),
            "CTXMESH_DATABASE_URL": route(self.database_url),
            "CTXMESH_REDIS_URL": self._redis.url,
            "CTXMESH_SECRET_KEY": secrets.token_hex(),
            "CTXMESH_SECRETS_DIR": str(self.secrets_dir),
            "CTXMESH_URL": self.url,
            **(env or {}),
        }

    def __enter__(self):
        with ExitStack() as self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self):
        self.secrets_dir.mkdir()
        sql(self._postgres.url(), f"CREATE DATABASE {self._database} TEMPLATE {TEMPLATE}")
        self._stack.callback(sql, self._postgres.url(), f"DROP DATABASE {self._database} WITH (FORCE)")
        self.start_redis()
        self.redis = self._stack.enter_context(redis.Redis.from_url(self._redis.url))
        self._issuer = self._stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "tests.support.issuer"],
                cwd=ROOT,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        workers = [self.start_worker(concurrency, wait=False) for concurrency in self._first_workers]
        self.start_server()
        for worker in workers:
            services.wait_for_worker(worker)
        self.env["CTXMESH_TOKEN"] = self.token("admin", superuser=True)
        self.api = self.http(self.env["CTXMESH_TOKEN"])

    def token(self, user, namespace=None, role=None, scopes=(), superuser=False):
        options = {"namespace": namespace, "role": role, "scopes": list(scopes), "superuser": superuser}
        with self._issuing:
            print(json.dumps([user, {k: v for k, v in options.items() if v}]), file=self._issuer.stdin, flush=True)
            token = self._issuer.stdout.readline().strip()
        assert token, f"No token was issued for {user}: see the captured stderr."
        return token

    def http(self, token):
        """An httpx client that holds `token`."""
        headers = {"Authorization": f"Bearer {token}"}
        return self._stack.enter_context(httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False))

    def apply(self, *manifests, namespace=None):
        """Store the manifests, in `namespace` if one is given, and return them with their status."""
        if namespace:
            manifests = [{**each, "metadata": {**each["metadata"], "namespace": namespace}} for each in manifests]
        body = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        response = self.api.post("/api/apply", content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == 200, response.text
        return response.json()["items"]

    def sql(self, query, params=None):
        return sql(self.database_url, query, params)

    def cli(self, *arguments, env=None, **options):
        return cli(*arguments, env={**self.env, **(env or {})}, **options)

    def start_server(self):
        self.server = self._own(services.start_api(self.env, self.directory / "serve.log", self._port))
        services.wait_for_api(self.server, self.url)

    def start_worker(self, concurrency=None, env=None, wait=True):
        log = self.directory / f"worker-{len(self.workers)}.log"
        worker = self._own(services.start_worker({**self.env, **(env or {})}, log, concurrency))
        self.workers.append(worker)
        if wait:
            services.wait_for_worker(worker)
        return worker

    def start_redis(self):
        """On the same port as before, and empty."""
        self._redis_process = self._own(self._redis.start(self.directory))

    def stop_redis(self):
        self._redis_process.kill()

    def logs(self):
        return "\n".join(f"--- {each.log}\n{each.output()[-6000:]}" for each in self._processes if each.name != "Redis")

    def _own(self, process):
        self._processes.append(process)
        self._stack.callback(process.kill)
        return process
