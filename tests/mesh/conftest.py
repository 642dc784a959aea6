import secrets
import socket
from contextlib import ExitStack

import pytest
from aiohttp import web

from ctxmesh.client import Client
from tests.support import manifests
from tests.support.agents import Agents, echo
from tests.support.mesh import Launcher
from tests.support.waiting import eventually


class Mesh:
    """One namespace, in which the agents that are `launched` stand behind real launchers."""

    def __init__(self, platform, directory, stack, launched, *options):
        self.platform, self.namespace = platform, f"mesh-{secrets.token_hex(5)}"
        self.agents = stack.enter_context(Agents())
        self.sdk = stack.enter_context(Client(platform.url, platform.env["CTXMESH_TOKEN"], self.namespace))
        self.launchers = {}
        for name in launched:
            launcher = Launcher.start(self.id(name), self.agents.add(name), platform.url, directory, *options)
            stack.callback(launcher.process.kill)
            self.launchers[name] = launcher
        for launcher in self.launchers.values():
            launcher.wait()
        self._earlier = {}
        self.reset()

    def reset(self):
        for name in self.launchers:
            self._earlier[name] = len(self.agents.calls(name))
        self.sdk.apply([manifests.registry(), *map(self._manifest, self.launchers)])

    def id(self, name):
        return f"{self.namespace}/{name}"

    def registry(self, name="main", **spec):
        self.sdk.apply([manifests.registry(name, **spec)])

    def agent(self, name, handler=echo, **spec):
        self._earlier[name] = len(self.agents.calls(name))
        self.sdk.apply([self._manifest(name, handler, **spec)])

    def calls(self, name):
        """Those of this test."""
        return self.agents.calls(name)[self._earlier.get(name, 0) :]

    @staticmethod
    def later(call):
        return web.Response(status=202)

    def open(self, name="a", start=None, **spec):
        """A run whose agent has said 202, and the call to it. The test can then act as that agent."""
        self.agent(name, self.later, **spec)
        run = start() if start else self.sdk.start_agent(name, "go")
        return run, eventually(lambda: self.calls(name))[0]

    def hop(self, call, target, *arguments, by="a", **options):
        return self.launchers[by].hop(call, target, *arguments, **options)

    def hop_directly(self, call, target, payload="hello", **query):
        """As an agent does that goes around its launcher."""
        headers = {"Authorization": call.headers["Authorization"]}
        return self.platform.api.post(
            "/api/mesh/hops", params={"target": target, **query}, json=payload, headers=headers
        )

    def forward(self, name, target, **spec):
        """Make an agent ask `target`, and give the status and body of the answer as its output."""

        def handler(call):
            response = self.hop(call, target, call.input, by=name)
            return {"output": [response.status_code, response.json()]}

        self.agent(name, handler, **spec)

    def complete(self, call, reply):
        headers = {"Authorization": call.headers["Authorization"]}
        return self.platform.api.post(f"/api/runs/{call.body['run']['id']}/complete", json=reply, headers=headers)

    def events(self, run, type):
        return [event.data for event in self.sdk.events(run.id) if event.type == type]

    def _manifest(self, name, handler=echo, endpoint=None, **spec):
        direct = self.agents.add(name, handler)
        return manifests.agent(
            name, endpoint or (self.launchers[name].url if name in self.launchers else direct), **spec
        )


@pytest.fixture(scope="session")
def shared_mesh(platform, tmp_path_factory):
    with ExitStack() as stack:
        yield Mesh(platform, tmp_path_factory.mktemp("mesh"), stack, "abc")


@pytest.fixture
def mesh(shared_mesh):
    """The agents a, b and c, which echo, in the registry `main`. Any other agent has no launcher."""
    yield shared_mesh
    for letter in shared_mesh.sdk.dead_letters("main"):
        shared_mesh.sdk.discard("main", letter.id)
    shared_mesh.reset()
    assert not [each for each in shared_mesh.launchers.values() if "Traceback" in each.process.output()]


@pytest.fixture
def new_mesh(tmp_path):
    with ExitStack() as stack:
        yield lambda platform, launched, *options: Mesh(platform, tmp_path, stack, launched, *options)


@pytest.fixture
def dead_end():
    """The address of a port that this test holds, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
