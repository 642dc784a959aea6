"""Generated workflows run on real servers. The Sandbox must do the same, and a replay must find nothing changed."""

import json
import secrets
from collections import Counter
from functools import partial
from random import Random

import pytest
from click.testing import CliRunner

from ctxmesh.cli.main import main
from ctxmesh.client import Client
from ctxmesh.kit import Failed
from ctxmesh.testing import Sandbox
from tests.chaos import generator, people
from tests.support import manifests
from tests.support.agents import Agents
from tests.support.waiting import eventually

WORKFLOWS = 12
AGENTS = {"steady": 3, "faulty": 1}
PAYLOAD = {"n": 4}


def answer(agent, input):
    if agent == "faulty" and input["n"] % 3 == 0:
        raise Failed("Never.", "tool_error")
    return {"n": input["n"] + 1 + Random(input["n"]).randrange(30)}


def over_http(agent, call):
    try:
        return {"output": answer(agent, call.input)}
    except Failed as failure:
        return {"error": {"type": failure.type, "message": failure.message}}


def one_at_a_time(spec):
    spec["budget"] = {**spec["budget"], "maxFanOut": 1}


def nothing_is_cut_short(spec):
    spec["budget"] = generator.GENEROUS
    for step in spec["steps"]:
        (step.get("map") or step.get("parallel") or {})["completion"] = "settled"


class World:
    """One namespace of generated workflows, each of which has been run once. `tame` may take the races out of one."""

    def __init__(self, platform, agents, seed, tame):
        self.specs = generator.workflows(Random(f"sandbox {seed}"), WORKFLOWS, AGENTS)
        for spec in self.specs.values():
            tame(spec)
        deployed = [manifests.agent(name, agents.add(name, partial(over_http, name))) for name in AGENTS]
        workflows = [manifests.workflow(name, **spec) for name, spec in self.specs.items()]
        self.manifests = json.loads(json.dumps([manifests.registry(), *deployed, *workflows]))
        self.client = Client(platform.url, platform.env["CTXMESH_TOKEN"], f"test-{secrets.token_hex(5)}")
        self.client.apply(self.manifests)
        self.user, self._agents, self._api = self.client.whoami()["user"], agents, platform.api
        self.runs = [self.client.start_workflow(name, {"n": index}) for index, name in enumerate(self.specs)]

    def attend(self):
        """Do what people do for the runs that wait, and tell whether all have ended."""
        unfinished = [run.as_json() for run in self.client.runs(finished=False)]
        for run in unfinished:
            if decision := people.decision(run):
                self._api.post(f"/api/runs/{run['id']}/resume", json=decision)
            elif waits_for_the_signal(run):
                self._api.post(f"/api/runs/{run['id']}/signals/{generator.SIGNAL}", json={"payload": PAYLOAD})
        return not unfinished

    def on_the_servers(self, started):
        run = self.client.run(started.id)
        path = [
            each.data["step"] for each in self.client.events(run.id) if (each.type, each.run_id) == ("step", run.id)
        ]
        calls = {
            name: {
                call.headers["Idempotency-Key"]: call.input
                for call in self._agents.calls(name)
                if call.body["run"]["rootRunId"] == run.id
            }.values()
            for name in AGENTS
        }
        return outcome(run, path, calls)

    def in_a_sandbox(self, started):
        mesh = Sandbox(self.manifests, {name: partial(answer, name) for name in AGENTS})
        run = mesh.start(f"workflow/{started.workflow}", started.input, by=mesh.user(self.user, "editor"))
        while not run.snapshot().is_final:
            if not any(map(self._attend_to, below(run))):
                mesh.advance(0.1)
        return outcome(run.snapshot(), run.path, {name: mesh.calls(name) for name in AGENTS})

    def _attend_to(self, run):
        shown = run.snapshot().as_json()
        if decision := people.decision(shown):
            return (
                run.deny(by=self.user)
                if decision["decision"] == "deny"
                else run.answer(decision.get("output"), by=self.user)
            )
        return waits_for_the_signal(shown) and run.signal(generator.SIGNAL, PAYLOAD)


def below(run):
    return [run, *(each for child in run.children for each in below(child))]


def waits_for_the_signal(run):
    return repr(generator.SIGNAL) in (run["waitingFor"] or {}).get("message", "")


def outcome(run, path, calls):
    inputs = {name: Counter(json.dumps(each, sort_keys=True) for each in given) for name, given in calls.items()}
    return run.status, run.output, run.error, path, inputs


@pytest.fixture(scope="module")
def worlds(platform):
    with Agents() as agents:
        tamings = (one_at_a_time, nothing_is_cut_short, lambda spec: None)
        worlds = [World(platform, agents, seed, tame) for seed, tame in enumerate(tamings)]
        eventually(lambda: all([world.attend() for world in worlds]), 150)  # noqa: C419
        yield worlds
        for world in worlds:
            world.client.close()


def test_generated_workflows_give_the_same_path_calls_and_result_in_a_sandbox(worlds):
    for world in worlds[:2]:
        for run in world.runs:
            assert world.in_a_sandbox(run) == world.on_the_servers(run), world.specs[run.workflow]


def test_a_real_run_replayed_on_its_own_spec_is_the_same(worlds, platform):
    env = {name: platform.env[name] for name in ("CTXMESH_URL", "CTXMESH_TOKEN")}
    for world in worlds:
        arguments = ["replay", "-f", "-", "-o", "json", "-n", world.client.namespace]
        report = json.loads(CliRunner().invoke(main, arguments, json.dumps(world.manifests), env, False).stdout)
        assert report["findings"] == []
        assert {each["id"] for each in report["runs"]} >= {run.id for run in world.runs}
