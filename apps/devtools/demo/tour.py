"""What the demo shows, in order. All of it goes through the public client and the agent kit."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from apps.devtools.demo import agents
from apps.devtools.stack.stack import Stack
from ctxmesh.cli.terminal import printing, runs, turns
from ctxmesh.client import Client
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.kit import Agent, application
from ctxmesh.manifests import read
from ctxmesh.wire import Run

SMALL_CLAIM = "taxi 32 CHF, dinner 41 EUR"
LARGE_CLAIM = "train 89 GBP, hotel 340 CHF, dinner 44 CHF, taxi 28 EUR, conference 250 EUR, lunch 19 EUR"
MESSAGES = ("What are the limits for a hotel and a taxi?", "When is my claim paid?", "Thanks. Where will I see it?")


class Switchboard:
    """The server of the agents. It counts the deliveries of each call, and can act at the moment that one arrives."""

    def __init__(self) -> None:
        self.deliveries: Counter[str] = Counter()
        self.on_call: Callable[[], None] = lambda: None
        self._agents = application(*agents.ALL)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self.deliveries[Request(scope).headers.get("Idempotency-Key", "")] += 1
            self.on_call()
        await self._agents(scope, receive, send)


class Tour:
    def __init__(self, stack: Stack, client: Client, switchboard: Switchboard, screen: Console) -> None:
        self._stack = stack
        self._client = client
        self._switchboard = switchboard
        self._screen = screen

    def apply(self, agents_url: str) -> None:
        self._heading("1. Apply a registry, a workflow, a team and their agents, which are rule-based: no model runs")
        office = Path(__file__).with_name("office.yaml")
        manifests = [each.value for each in read(office.read_bytes())]
        stored = self._client.apply([*manifests, *(_deployment(each, agents_url) for each in agents.ALL)]).items
        if faults := [f"{each}: {each.fault}" for each in stored if each.fault]:
            raise click.ClickException("\n".join(faults))
        self._say(f"{len(stored)} resources are stored, and every expression has passed the type check.")

    def small_claim(self) -> None:
        self._heading("2. A small claim: a map converts each expense, and a branch sends the total to be paid")
        self._claim(SMALL_CLAIM)

    def large_claim(self) -> None:
        self._heading("3. A large claim: its worker is killed in the map, and the audit's failure is caught")
        deliveries = self._switchboard.deliveries
        deliveries.clear()

        def kill_at_the_fourth_call() -> None:
            if deliveries.total() == 4:
                worker = self._stack.replace_worker()
                self._say(f"kill -9 {worker.pid}: the only worker is gone, mid-call. A new one takes over.", "red")

        self._switchboard.on_call = kill_at_the_fourth_call
        self._claim(LARGE_CLAIM)
        repeated = sum(count > 1 for count in deliveries.values())
        self._say(
            f"Of {len(deliveries)} agent calls, {repeated} came again with the same Idempotency-Key, "
            "because the worker died before it had recorded an answer."
        )

    def conversation(self) -> None:
        self._heading("4. A team: the front desk delegates, and then hands the conversation over")
        conversation = self._client.start_conversation(team="help-desk")
        for message in MESSAGES:
            self._say(f"you> {message}", "cyan")
            run = self._client.send(conversation.id, message)
            run = _succeeded(turns.narrate(self._client, run.id, lambda remark: self._say(f"  {remark}", "dim")))
            self._say(f"{run.agent}> {run.output}")

    def _claim(self, text: str) -> None:
        self._say(f"Input: {text}")
        run = self._client.start_workflow("expense-claim", {"text": text})
        run = _succeeded(runs.follow(self._client, run, self._screen))
        self._say(f"Output: {printing.as_text(run.output)}")

    def _heading(self, text: str) -> None:
        self._say(f"\n{text}", "bold")

    def _say(self, text: str, style: str = "") -> None:
        self._screen.print(Text(text, style))


def _deployment(agent: Agent, url: str) -> Json:
    return {
        "apiVersion": "agents.ctxmesh.ai/v1beta1",
        "kind": "AgentDeployment",
        "metadata": {"name": agent.name, "labels": {"registry": "office"}},
        "spec": {"endpoint": f"{url}/{agent.name}", "description": f"Rule-based. {agent.description}".strip()},
    }


def _succeeded(run: Run) -> Run:
    if run.status != Status.SUCCEEDED:
        raise click.ClickException(f"The demo's run did not succeed: {runs.ending(run)}")
    return run
