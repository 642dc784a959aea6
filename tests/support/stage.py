"""One namespace of a platform, with scripted agents and short ways to run things in it."""

import threading

from tests.support import manifests
from tests.support.agents import echo
from tests.support.waiting import eventually

ANY = {}
"""An `outputSchema` that lets expressions read anything."""


def step(name, agent="echo", **fields):
    return {"name": name, "agentRef": agent, "outputSchema": ANY, **fields}


def fan(do="body", over="input.items", **fields):
    return {"name": "fan", "map": {"over": over, "as": "item", "do": do, **fields}}


def failing(type="tool_error", message="It broke."):
    return lambda call: {"error": {"type": type, "message": message}}


class Gate:
    """A handler that holds each call until `open()`."""

    def __init__(self, then=echo):
        self._opened, self._then = threading.Event(), then

    def __call__(self, call):
        self._opened.wait(120)
        return self._then(call)

    def open(self):
        self._opened.set()


class Stage:
    """A namespace that starts with the registry `main` and the agent `echo`. A run is the API's JSON for it."""

    def __init__(self, platform, agents, namespace):
        self.platform, self.agents, self.namespace, self.api = platform, agents, namespace, platform.api
        self.apply(manifests.registry(), manifests.agent("echo", agents.add("echo")))

    def apply(self, *items):
        return self.platform.apply(*items, namespace=self.namespace)

    def agent(self, name, handler=echo, **spec):
        self.apply(manifests.agent(name, self.agents.add(name, handler), **spec))

    def workflow(self, steps, name="flow", **spec):
        [stored] = self.apply(manifests.workflow(name, steps, **spec))
        [validated] = [each for each in stored["status"]["conditions"] if each["type"] == "Validated"]
        assert validated["status"] == "True", validated["message"]

    def secret(self, name, value):
        folder = self.platform.secrets_dir / self.namespace
        folder.mkdir(exist_ok=True)
        (folder / name).write_text(value)

    def client(self, user, role):
        return self.platform.http(self.platform.token(f"{user}-{self.namespace}", self.namespace, role))

    def post(self, path, api=None, headers=None, **body):
        return (api or self.api).post(path, json={"namespace": self.namespace, **body}, headers=headers)

    def start(self, input=None, name="flow", api=None, **body):
        return accepted(self.post(f"/api/workflows/{name}/runs", api, input={} if input is None else input, **body))

    def start_agent(self, name, input=None, api=None, **body):
        return accepted(self.post("/api/runs", api, agent=name, input=input, **body))

    def get(self, run):
        return self.api.get(f"/api/runs/{run['id']}").json()

    def rest(self, run):
        """Return the run once it is final or needs a person."""
        run = self.api.get(f"/api/runs/{run['id']}", params={"wait": 60}).json()
        assert run["finishedAt"] or run["requiresAction"], run
        return run

    def run(self, steps, input=None, **spec):
        self.workflow(steps, **spec)
        return self.rest(self.start(input))

    def answer_of(self, handler, input=None, **spec):
        """Return the run of one agent with this handler."""
        self.agent("solo", handler, **spec)
        return self.rest(self.start_agent("solo", input))

    def decide(self, run, decision="approve", api=None, **body):
        return (api or self.api).post(f"/api/runs/{run['id']}/resume", json={"decision": decision, **body})

    def cancel(self, run):
        return self.api.post(f"/api/runs/{run['id']}/cancel").json()

    def children(self, run):
        return self._all(f"/api/runs/{run['id']}/tree")[1:]

    def steps(self, run):
        return [child["step"] for child in self.children(run)]

    def events(self, run, type=None):
        return [each for each in self._all(f"/api/runs/{run['id']}/events") if type in (None, each["type"])]

    def calls(self, name, at_least=0):
        eventually(lambda: len(self.agents.calls(name)) >= at_least)
        return self.agents.calls(name)

    def _all(self, url):
        results, url = [], f"{url}?limit=1000"
        while url:
            page = self.api.get(url).json()
            results, url = results + page["results"], page["next"]
        return results


def accepted(response):
    assert response.status_code == 202, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json()["error"]["code"]
