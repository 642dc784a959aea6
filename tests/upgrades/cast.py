"""The agents, the model and the MCP server on both sides of an upgrade, and the resources that name them."""

import asyncio
from contextlib import ExitStack

import httpx
from aiohttp import web
from mcp.server.mcpserver import MCPServer

from apps.devtools.stack.asgi import served
from tests.support.agents import Agents, echo, hang
from tests.support.manifests import agent, manifest, registry, team, workflow
from tests.support.models import Models, calls, says
from tests.support.stage import failing, fan, step
from tests.support.teams import answers, asks, delegate, hand_off

ODD = "a NUL \0, a lone surrogate \ud800 and a \x01"
LARGE = "large " * 100_000

DOWNTIME_SECONDS = 3600
"""How long the platform is taken to have been stopped. Each time below is either well within it, or well past it."""
SOON, MUCH_LATER = 1200, 7 * 24 * 3600


class Cast(ExitStack):
    """A context manager. Before the upgrade, calls hang or fail where a run is to be caught; after it, all answer."""

    def __init__(self, upgraded):
        super().__init__()
        self.upgraded = upgraded
        self.api_url = None
        self.tools_used = []

    def __enter__(self):
        self.agents, self.models = self.enter_context(Agents()), Models()
        self.models.url = self.enter_context(served(self.models.app))
        self.mcp_url = self.enter_context(served(self._shop().streamable_http_app()))
        self._provider = self.models.add("clerk", _clerk)
        for name, handler in self._handlers().items():
            self.agents.add(name, handler)
        return self

    @property
    def urls(self):
        return {"agents": self.agents.url, "models": self.models.url, "mcp": self.mcp_url}

    def inputs(self, name):
        return [call.input for call in self.agents.calls(name)]

    def manifests(self):
        special = {
            "single": {"maxConcurrency": 1},
            "careful": {"runtime": {"toolPolicy": {"requireApproval": ["delegate_to"]}}},
            "strict-sender": {"registry": "strict"},
            "strict-inbox": {"registry": "strict"},
        }
        model = {"routeRef": "clerk", "mcpServers": [{"name": "shop", "url": f"{self.mcp_url}/mcp"}]}
        agents = [
            agent(name, f"{self.agents.url}/{name}", timeoutSeconds=MUCH_LATER, **special.get(name, {}))
            for name in self._handlers()
        ]
        return [
            registry(),
            registry("strict", guards={"maxDeliveries": 1}),
            *agents,
            manifest("ModelRoute", "clerk", None, {"providers": [self._provider]}),
            agent("clerk", model=model, timeoutSeconds=MUCH_LATER),
            *(workflow(name, steps) for name, steps in WORKFLOWS.items()),
            team("outer", "boss", ["lead", {"name": "errand", "workflowRef": "errand"}]),
            team("inner", "lead", ["slow"]),
            team("watched", "careful", ["echo"]),
            team("desk", {"agentRef": "triage", "transferTo": ["billing"]}, ["billing"]),
            manifest("Tenant", "acme", None, {"namespaces": ["metered"], "quota": {"maxActiveRuns": 2}}),
            registry(namespace="metered"),
            agent("echo", f"{self.agents.url}/echo", namespace="metered"),
            workflow("refund", WORKFLOWS["refund"], namespace="metered"),
        ]

    def _handlers(self):
        def until_upgraded(before, after=echo):
            return after if self.upgraded else before

        return {
            "echo": echo,
            "broken": failing(),
            "slow": until_upgraded(hang),
            "single": until_upgraded(hang),
            "mapper": until_upgraded(_all_but_the_first_hang),
            "counter": until_upgraded(_the_second_count_hangs, _count),
            "flaky": until_upgraded(failing()),
            "busy": until_upgraded(lambda call: web.Response(status=429, headers={"Retry-After": str(SOON)})),
            "late": lambda call: web.Response(status=202),
            "planner": answers({"steps": [step("say", input={"said": "input.goal"})]}),
            "boss": asks([delegate("lead"), delegate("errand", "an errand")]),
            "lead": asks(delegate("slow", "a subtask")),
            "careful": asks(delegate("echo", ODD)),
            "triage": asks(hand_off("billing")),
            "billing": until_upgraded(hang, lambda call: {"output": f"Billing on: {call.input}"}),
            "sender": self._send,
            "inbox": until_upgraded(failing()),
            "strict-sender": self._send,
            "strict-inbox": until_upgraded(failing()),
        }

    def _send(self, call):
        """Send an asynchronous message to the agent that the input names, by the route that a launcher uses."""
        response = httpx.post(
            f"{self.api_url}/api/mesh/hops",
            params={"target": call.input, "mode": "async"},
            headers={"Authorization": call.headers["Authorization"]},
            json={"note": "hello"},
            trust_env=False,
            timeout=60,
        )
        return {"output": response.json()["messageId"]}

    def _shop(self):
        server = MCPServer("shop", log_level="CRITICAL")

        @server.tool()
        def charge(cents: int) -> str:
            self.tools_used.append("charge")
            return f"Charged {cents}."

        @server.tool()
        async def ship() -> str:
            self.tools_used.append("ship")
            if not self.upgraded:
                await asyncio.Event().wait()
            return "Shipped."

        return server


def _clerk(asked):
    match len(asked.results):
        case 0:
            return calls(("charge", {"cents": 1}))
        case 1:
            return calls(("charge", {"cents": 2}), ("ship", {}))
    return says(" ".join(asked.results))


async def _all_but_the_first_hang(call):
    return echo(call) if call.input == "first" else await hang(call)


def _count(call):
    return {"output": call.input["n"] + 1}


async def _the_second_count_hangs(call):
    return await hang(call) if call.input["n"] == 1 else _count(call)


def _gated_map(seconds):
    return [{**fan(), "timeoutSeconds": seconds}, step("body", approval=True)]


def _counting(name):
    return {"n": f"has(steps.{name}) ? steps.{name}.output : 0"}


WORKFLOWS = {
    "map": [fan(parallelism=2), step("body", "mapper")],
    "refund": [step("pay", approval=True)],
    "own-refund": [step("pay", approval={"by": "owner"})],
    "large-refund": [step("pay", approval={"by": "editor"})],
    "patient-map": _gated_map(MUCH_LATER),
    "hasty-map": _gated_map(SOON),
    "errand": [step("ask", "slow")],
    "retry": [step("try", "flaky", retries=1, retryDelaySeconds=SOON)],
    "loop": [
        {"name": "again", "loop": {"do": "count", "until": "steps.count.output == 3", "maxIterations": 5}},
        step("count", "counter", input=_counting("count")),
    ],
    "back-edge": [
        step(
            "count",
            "counter",
            input=_counting("count"),
            approval=True,
            branches=[{"when": "steps.count.output < 2", "to": "count"}],
        )
    ],
    "relay": [step("one", next="two"), step("two", "slow", input={"got": "steps.one.output"})],
    "report": [
        fan(join="sum"),
        step("body"),
        step("sum", input={"all": "steps.fan.output"}, next="sign"),
        step("sign", input={"signed": "steps.sum.output.all"}, approval=True),
    ],
    "doomed": [step("try", "broken")],
}
