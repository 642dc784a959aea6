"""A whole platform of real processes, with a database and a Redis server of its own."""

import hashlib
import json
import os
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psycopg
import redis

from apps.devtools.stack import services
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.servers import Postgres, Redis
from tests.support import forking

ROOT = Path(__file__).parents[2]
TEMPLATE = "migrated"

_ADD_USER = """
    INSERT INTO auth_user
        (username, is_superuser, is_staff, is_active, password, first_name, last_name, email, date_joined)
    VALUES (%s, %s, true, true, '!', '', '', '', now())
    ON CONFLICT (username) DO UPDATE SET is_superuser = true WHERE excluded.is_superuser
"""
_SET_ROLE = """
    INSERT INTO registry_rolebinding (user_id, namespace, role) VALUES (%s, %s, %s)
    ON CONFLICT (user_id, namespace) DO UPDATE SET role = excluded.role
"""
_ADD_TOKEN = "INSERT INTO registry_token (user_id, prefix, digest, scopes, created_at) VALUES (%s, %s, %s, %s, now())"


def unconfigured_environment():
    """Return this process's environment, without any setting of the product."""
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
    """Create the migrated database that each platform copies."""
    sql(postgres.url(), f"CREATE DATABASE {TEMPLATE}")
    env = {**unconfigured_environment(), "CTXMESH_DATABASE_URL": postgres.url(TEMPLATE)}
    Platform.start_process("The migration", ["migrate"], directory / "migrate.log", env).finish()


@contextmanager
def standalone(*, durable=True, **options):
    """Yield a platform outside pytest, on a PostgreSQL server of its own."""
    with tempfile.TemporaryDirectory(prefix="ctxmesh-") as folder, ExitStack() as stack:
        postgres, directory = Postgres(), Path(folder)
        stack.callback(postgres.start(directory, durable=durable).stop)
        create_template(postgres, directory)
        yield stack.enter_context(Platform(postgres, directory, **options))


class Platform:
    """An API, its workers and their servers, which run while this is open as a context manager.

    `api` is an httpx client with a superuser's token, and `env` joins a process to it all.
    `server`, `workers` and `start_worker()` give `Process`es: `kill()`, `stop()`, `send_signal()`, `output()`, `pid`.
    `route` turns the database's URL into the one that those processes get, for a test that puts something in between.
    """

    start_process = staticmethod(forking.start_cold)
    """Tests fork instead. Benchmarks must not, or they would measure the memory of the fork server's libraries."""

    def __init__(self, postgres, directory, workers=1, concurrency=None, env=None, route=str):
        self.directory = directory
        self.workers = []
        self._postgres, self._redis = postgres, Redis()
        self._database = f"platform_{secrets.token_hex(6)}"
        self._port = free_port()
        self._first_workers = [concurrency] * workers
        self._processes = []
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
        self._stack.callback(self._drop_database)
        self.start_redis()
        self.redis = self._stack.enter_context(redis.Redis.from_url(self._redis.url))
        workers = [self.start_worker(concurrency, wait=False) for concurrency in self._first_workers]
        self.start_server()
        for worker in workers:
            services.wait_for_worker(worker)
        self.env["CTXMESH_TOKEN"] = self.token("admin", superuser=True)
        self.api = self.http(self.env["CTXMESH_TOKEN"])

    def _drop_database(self):
        sql(self._postgres.url(), f"DROP DATABASE {self._database} WITH (FORCE)")

    def token(self, user, namespace=None, role=None, scopes=(), superuser=False):
        """Return a new token. It is made in SQL, since `ctxmesh token create` would start Django each time."""
        token = f"ctxm_{secrets.token_hex(28)}"
        with psycopg.connect(self.database_url) as connection:
            connection.execute(_ADD_USER, [user, superuser])
            [(user_id,)] = connection.execute("SELECT id FROM auth_user WHERE username = %s", [user])
            if role:
                connection.execute(_SET_ROLE, [user_id, namespace, role])
            connection.execute(_ADD_TOKEN, [user_id, token[:16], hashlib.sha256(token.encode()).hexdigest(), [*scopes]])
        return token

    def http(self, token):
        """Return an httpx client that holds `token`."""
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
        arguments = ["serve", "--host", HOST, "--port", str(self._port)]
        self.server = self._own(self.start_process("The API", arguments, self.directory / "serve.log", self.env))
        services.wait_for_api(self.server, self.url)

    def start_worker(self, concurrency=None, env=None, wait=True):
        log = self.directory / f"worker-{len(self.workers)}.log"
        arguments = ["worker", *(["--concurrency", str(concurrency)] if concurrency else [])]
        worker = self._own(self.start_process("A worker", arguments, log, {**self.env, **(env or {})}))
        self.workers.append(worker)
        if wait:
            services.wait_for_worker(worker)
        return worker

    def start_redis(self):
        """Start Redis on the same port as before, and empty."""
        self._redis_process = self._own(self._redis.start(self.directory))

    def stop_redis(self):
        self._redis_process.kill()

    def logs(self):
        return "\n".join(f"--- {each.log}\n{each.output()[-6000:]}" for each in self._processes if each.name != "Redis")

    def _own(self, process):
        self._processes.append(process)
        self._stack.callback(process.kill)
        return process
