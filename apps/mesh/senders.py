"""This module finds the agent behind a run token, and acts for it.

All that is known of it comes from the token and the run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from uuid import UUID

from apps.accounts import ratelimit
from apps.agents import envelopes, run_tokens
from apps.mesh import guards
from apps.runs.runtime import engine
from ctxmesh import jsontext, limits
from ctxmesh.engine import budgets, checks
from ctxmesh.engine.agent_requests import narrowed
from ctxmesh.engine.agents.executor import open_call
from ctxmesh.engine.core import Gone
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Hit, Stage
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec

T = TypeVar("T")


@dataclass(frozen=True)
class HopRequest:
    """What a launcher asks for on its agent's behalf."""

    token: str
    target: str
    mode: str = "sync"
    launcher: str | None = None
    """The agent that the launcher stands beside."""


@dataclass(frozen=True)
class Sender:
    """A run's own agent, or the callee of a hop that was made during the run's open call."""

    uow: UnitOfWork
    run: Run
    claims: dict[str, Json]
    request: HopRequest

    @property
    def path(self) -> list[str]:
        return run_tokens.path_in(self.claims["act"])

    @property
    def name(self) -> str:
        return self.path[-1]

    @cached_property
    def target(self) -> str:
        """Return the target without the sender's own namespace.

        One that names no agent is the sender's text, so screened.
        """
        catalog, target = self.uow.catalog, self.request.target.removeprefix(f"{self.run.namespace}/")
        if catalog.party(target):
            return target
        screened = catalog.guardrails(self.name).screen(target, "output")
        return "[REDACTED]" if screened.blocked else str(screened.value)[:130]

    @property
    def scopes(self) -> list[str]:
        return narrowed(self.claims["scope"].split(), self.uow.catalog.get(AgentSpec, self.name))

    @property
    def call(self) -> str:
        """Return the key of the call to the run's own agent, which this hop is part of."""
        return str(self.claims.get("hop", self.claims)["call"])

    @property
    def next_depth(self) -> int:
        if "hop" in self.claims:
            return int(self.claims["hop"]["depth"]) + 1
        message = envelopes.carried_by(self.uow.get(self.run.root_id))
        return message.depth + 1 if message else 1

    def receiver(self) -> str:
        """Return the agent that the request is addressed to, or refuse if this sender may not call it."""
        guards.check(self.uow.catalog, self.run, self.path, self.target, self.next_depth)
        if spent := budgets.usage_spent(self.uow, self.run):
            raise Refusal(429, spent.code, spent.message)
        return self.target

    def screen(self, agent: str, stage: Stage, payload: Json) -> Json:
        """Return the payload as the guardrails of `agent` leave it. A payload is the output of whoever sends it."""
        [screened] = checks.screen(self.uow, agent, stage, [payload])
        self.note_hits(agent, stage, screened.hits)
        if screened.blocked:
            raise Refusal(403, "guardrail_denied", checks.why_blocked(screened, stage))
        return screened.value

    def spend_hop(self, receiver: str, message_id: str | None = None) -> MessageHeaders:
        left = guards.spend_hop(self.uow, receiver)
        message_id = message_id or str(engine.new_id())
        return envelopes.stamp(self.uow.catalog, self.run, self.path, receiver, message_id, self.next_depth, left)

    def note(self, type: str, **data: Json) -> None:
        hop = {"from": self.name, "to": self.target, "mode": self.request.mode, "depth": self.next_depth}
        self.uow.emit(self.run, type, hop | data)

    def note_allowed(self, message: MessageHeaders, **data: Json) -> None:
        self.note("hop", allowed=True, messageId=message.message_id, budgetRemaining=message.budget_remaining, **data)

    def note_hits(self, agent: str, stage: Stage, hits: Sequence[Hit]) -> None:
        checks.report(self.uow, self.run, stage, hits, agent)


def as_sender(request: HopRequest, action: Callable[[Sender], T]) -> T:
    """Act for the sender under its stream's lock, if the call that its token came with is still open."""
    claims = run_tokens.verify(request.token)
    if request.launcher not in (None, claims["aud"]):
        message = f"The run token is for {claims['aud']}, but this is the launcher of {request.launcher}."
        raise Refusal(401, "unauthenticated", message)
    closed = Refusal(401, "unauthenticated", "The call that this run token came with is over.")

    def locked(uow: UnitOfWork, run: Run) -> T:
        if (sender := Sender(uow, run, claims, request)).call != open_call(run):
            raise closed
        return action(sender)

    try:
        return engine.on_run(UUID(claims["run"]), locked)
    except Gone:
        raise closed from None


def send(request: HopRequest, action: Callable[[Sender], T]) -> T:
    """Act like `as_sender`, but commit a refusal by the action as an event before raising it."""

    def noting_refusal(sender: Sender) -> T | Refusal:
        try:
            return action(sender)
        except Refusal as refusal:
            ratelimit.spend(request.token)  # a refusal spends no hop, so only this bounds their events
            sender.note("hop", allowed=False, code=refusal.code, message=refusal.message)
            return refusal

    if isinstance(result := as_sender(request, noting_refusal), Refusal):
        raise result
    return result


def refuse_oversized(request: HopRequest) -> None:
    def refuse(sender: Sender) -> None:
        limit = limits.in_words(limits.PAYLOAD_BYTES)
        raise Refusal(413, "too_large", f"The payload is larger than the limit of {limit}.")

    send(request, refuse)


def parse_payload(body: bytes) -> Json:
    try:
        return jsontext.loads(body)
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The payload {error}.") from None
