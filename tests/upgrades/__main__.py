"""Run the release in CHECKOUT on real servers, kill it with runs of every kind in flight, and keep that as NAME."""

import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import click
import httpx

from apps.devtools.stack import programs, services
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from apps.devtools.stack.servers import Postgres, Redis
from tests.support.mesh import claims
from tests.support.platform import sql, unconfigured_environment
from tests.support.waiting import eventually
from tests.upgrades import snapshots
from tests.upgrades.cast import LARGE, ODD, Cast

USERS = {
    "admin": ["--superuser"],
    "rita": ["--namespace", "default", "--role", "runner", "--scope", "orders"],
    "eddie": ["--namespace", "default", "--role", "editor"],
    "gone": ["--namespace", "default", "--role", "editor"],
}
_YEAR_2200 = 7_258_118_400
_SIGN = """
import django, importlib, json, sys
django.setup()
print(importlib.import_module(sys.argv[1]).sign(json.loads(sys.argv[2])))
"""


class Release:
    """The programs of a checkout. They run on this environment's libraries."""

    def __init__(self, checkout, env, folder):
        self._checkout, self._folder = checkout, folder
        self._env = env | {"PYTHONPATH": str(checkout), "DJANGO_SETTINGS_MODULE": "ctxmesh_project.settings"}
        entry_point = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["scripts"]["ctxmesh"]
        self._main = f"import pkgutil; pkgutil.resolve_name({entry_point!r})()"

    def run(self, *arguments):
        return self._output(self._main, *arguments)

    def start(self, command, *options):
        arguments = [sys.executable, "-uP", "-c", self._main, command, *options]
        return Process(command, arguments, self._folder / f"{command}.log", env=self._env)

    def lasting(self, run_token):
        """Sign a run token's claims again with a far expiry, since a signed time cannot be moved at a restore."""
        [keys] = self._checkout.glob("apps/*/keys.py")
        return self._output(_SIGN, f"apps.{keys.parent.name}.keys", json.dumps(claims(run_token) | {"exp": _YEAR_2200}))

    def _output(self, code, *arguments):
        return subprocess.check_output([sys.executable, "-P", "-c", code, *arguments], env=self._env, text=True).strip()


class Script:
    """What the users of the old release do. Unless another is named, the user is rita, who is a runner."""

    def __init__(self, cast, clients):
        self.cast, self.clients = cast, clients
        self.runs = {}

    def post(self, path, body=None, user="rita", headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        response = self.clients[user].post(path, content=json.dumps(body or {}), headers=headers)
        assert response.is_success, response.text
        return response.json()

    def get(self, path, user="admin"):
        return self.clients[user].get(path).raise_for_status().json()

    def start(self, name, path="/api/runs", user="rita", headers=None, **body):
        self.runs[name] = self.post(path, body, user, headers)["id"]

    def workflow(self, name, workflow=None, input="go", **options):
        self.start(name, f"/api/workflows/{workflow or name}/runs", input=input, **options)

    def path(self, name):
        return f"/api/runs/{self.runs[name]}"

    def wait(self, name, *statuses):
        """Wait until the runs of the tree have these statuses, oldest first."""

        def has_them():
            tree = self.get(f"{self.path(name)}/tree")["results"]
            assert tuple(run["status"] for run in tree) == statuses, (name, tree)
            return True

        eventually(has_them, interval=0.1)

    def approve(self, name):
        self.post(f"{self.path(name)}/resume", {"decision": "approve"})

    def finish_runs(self):
        self.workflow("report", input={"items": ["a", ODD]}, headers={"Idempotency-Key": "report"})
        self.wait("report", "requires_action", *["succeeded"] * 3)
        self.approve("report")
        self.wait("report", *["succeeded"] * 5)
        self.workflow("failed", "doomed")
        self.wait("failed", "failed", "failed")
        self.workflow("cancelled", "refund")
        self.wait("cancelled", "requires_action")
        self.post(f"{self.path('cancelled')}/cancel")
        self.start("sent", agent="sender", input="inbox")
        self.start("sent in vain", agent="strict-sender", input="strict-inbox")
        for name in ("sent", "sent in vain"):
            self.wait(name, "succeeded")
        return list(self.runs)

    def leave_approvals(self):
        self.workflow("refund")
        self.workflow("own refund", "own-refund")
        self.workflow("large refund", "large-refund")
        self.workflow("reviewed", "errand", requireApproval=True)
        self.start("tool", team="watched", input="go")
        self.start("plan", agent="planner", input={"goal": "tea"}, plan=True)
        self.start("fork", f"{self.path('report')}/fork", fromStep="sign")
        self.workflow("back edge", "back-edge")
        for name in ("metered 1", "metered 2"):
            self.workflow(name, "refund", namespace="metered", user="admin")
            self.wait(name, "requires_action")
        for name in ("refund", "own refund", "large refund", "reviewed", "tool", "plan", "fork", "back edge"):
            self.wait(name, "requires_action")
        self.approve("back edge")
        self.wait("back edge", "requires_action", "succeeded")
        for name in ("patient-map", "hasty-map"):
            self.workflow(name, input={"items": ["only"]})
            self.wait(name, "waiting", "requires_action")

    def leave_calls(self):
        self.workflow("map", input={"items": ["first", "second", "third", "fourth"]})
        self.workflow("loop")
        self.workflow("retry")
        self.workflow("payloads", "relay", {"odd": ODD, "large": LARGE})
        self.start("delegation", team="outer", input="go")
        self.start("hosted", agent="clerk", input="Buy it.")
        for name in ("late", "busy", "single"):
            self.start(name, agent=name, input=name)
        self.wait("single", "running")
        self.start("parked", agent="single", input="parked")
        self.wait("map", "waiting", "succeeded", "running", "running")
        self.wait("loop", "waiting", "succeeded", "running")
        self.wait("retry", "waiting", "failed", "queued")
        self.wait("payloads", "waiting", "succeeded", "running")
        self.wait("delegation", *["waiting"] * 3, "running", "running")
        self.wait("late", "waiting")
        eventually(lambda: self.cast.agents.calls("busy") and len(self.cast.agents.calls("slow")) == 3)
        self.wait("busy", "queued")
        eventually(lambda: self.cast.tools_used == ["charge", "charge", "ship"])

    def leave_a_conversation(self):
        conversation = self.post("/api/conversations", {"team": "desk"})["id"]
        self.start("handoff", f"/api/conversations/{conversation}/messages", input="My bill?")
        eventually(lambda: self.cast.agents.calls("billing"))
        self.start("held", f"/api/conversations/{conversation}/messages", input="And the tax?")
        return conversation

    def leave_messages(self):
        eventually(lambda: self.get("/api/namespaces/default/agentregistries/strict/dead-letters")["results"])
        deliveries = eventually(lambda: (runs := self.get("/api/runs?agent=inbox")["results"])[1:] and runs)
        self.runs["redelivery"] = deliveries[0]["id"]

    def reads(self, finished):
        """Return what the API says of all that the upgrade must leave as it is."""
        paths = [f"{self.path(name)}/{part}" for name in finished for part in ("tree", "events")]
        paths += ["/api/namespaces/default/workflows/report", "/api/namespaces/default/agentteams/desk"]
        paths += ["/api/namespaces/default/agentregistries/strict/dead-letters"]
        return {path: self.get(path) for path in paths}


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("name")
def main(checkout, name):
    with tempfile.TemporaryDirectory(prefix="ctxmesh-") as folder, ExitStack() as stack:
        folder, postgres, redis, port = Path(folder), Postgres(), Redis(), free_port()
        stack.callback(postgres.start(folder, durable=False).stop)
        stack.callback(redis.start(folder).kill)
        cast = stack.enter_context(Cast(upgraded=False))
        cast.api_url = f"http://{HOST}:{port}"
        env = unconfigured_environment() | {
            "CTXMESH_DATABASE_URL": postgres.url(),
            "CTXMESH_REDIS_URL": redis.url,
            "CTXMESH_SECRET_KEY": snapshots.SECRET_KEY,
            "CTXMESH_REDELIVERY_SECONDS": "300",
        }
        release = Release(checkout, env, folder)
        release.run("migrate")
        api = release.start("serve", "--host", HOST, "--port", str(port))
        stack.callback(api.kill)
        worker = release.start("worker")
        stack.callback(worker.kill)
        tokens = {user: release.run("token", "create", user, *options) for user, options in USERS.items()}
        release.run("token", "revoke", tokens["gone"])
        services.wait_for_api(api, cast.api_url)
        services.wait_for_worker(worker)

        script = Script(cast, {user: stack.enter_context(_client(cast, token)) for user, token in tokens.items()})
        script.post("/api/apply", {"apiVersion": "v1", "kind": "List", "items": cast.manifests()}, "admin")
        finished = script.finish_runs()
        script.leave_approvals()
        script.leave_calls()
        script.leave_messages()
        conversation = script.leave_a_conversation()
        parked = "SELECT id FROM runs_run WHERE id = %s AND status = 'queued' AND due_at IS NULL"
        eventually(lambda: sql(postgres.url(), parked, [script.runs["parked"]]))
        notes = {
            "stopped_at": datetime.now(UTC).isoformat(),
            "tokens": tokens,
            "runs": script.runs,
            "conversation": conversation,
            "keys_in_flight": sorted(call.headers["Idempotency-Key"] for call in cast.agents.calls("slow")),
            "run_token": release.lasting(cast.agents.calls("late")[0].headers["Authorization"]),
            "whoami": {user: script.get("/api/whoami", user) for user in ("admin", "rita", "eddie")},
            "audit": sql(postgres.url(), "SELECT username, action, target FROM registry_auditentry ORDER BY id"),
            "reads": script.reads(finished),
        }
        worker.kill()
        api.kill()
        snapshots.save(name, _dump(postgres.url()), notes, cast.urls)


def _client(cast, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=cast.api_url, headers=headers, timeout=60, trust_env=False)


def _dump(url):
    """Return the database as plain statements, without the settings that only some versions of PostgreSQL know."""
    pg_dump = programs.locate(programs.POSTGRES).with_name("pg_dump")
    command = [pg_dump, "--no-owner", "--no-privileges", "--rows-per-insert=1000", url]
    text = subprocess.check_output(command, env=os.environ | {"PGTZ": "UTC"}, encoding="utf-8")
    return re.sub(r"(?m)^(--.*|SET .*|\\.*|SELECT pg_catalog.set_config.*|)\n", "", text)


if __name__ == "__main__":
    main()
