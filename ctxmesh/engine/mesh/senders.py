"""This module does what one agent's hop or message does to its run: it is checked, screened, charged and noted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from ctxmesh import jsontext, limits
from ctxmesh.engine import budgets, checks, ids
from ctxmesh.engine.agent_requests import narrowed
from ctxmesh.engine.agents.executor import open_call
from ctxmesh.engine.agents.invocation import lineage
from ctxmesh.engine.mesh import guards, headers
from ctxmesh.engine.mesh.results import HopResult
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.usage import Usage
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Stage
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Actor:
    """A run's own agent, or the callee of a hop that was made during the run's call, as its run token describes it."""

    path: Sequence[str]
    """The agents that acted to get here, this one last."""
    scopes: Sequence[str]
    call: str
    """The key of the call to the run's own agent."""
    hop_depth: int | None = None
    """The depth of the synchronous hop that it is answering, if it is."""
    hop_operation: str | None = None
    """The operation id of that hop."""


@dataclass(frozen=True)
class Sender:
    """An actor that addresses a peer, in a transaction on its run."""

    uow: UnitOfWork
    run: Run
    actor: Actor
    address: str
    mode: str
    occurrence: int
    """Which it is of the sender's hops with the same target and payload, in the call that it is answering."""

    @property
    def name(self) -> str:
        return self.actor.path[-1]

    @cached_property
    def target(self) -> str:
        """Return the address without the sender's own namespace.

        One that names no agent is the sender's text, so screened.
        """
        catalog, target = self.uow.catalog, self.address.removeprefix(f"{self.run.namespace}/")
        if catalog.party(target):
            return target
        screened = catalog.guardrails(self.name).screen(target, "output")
        return "[REDACTED]" if screened.blocked else str(screened.value)[:130]

    @property
    def scopes(self) -> list[str]:
        return narrowed(self.actor.scopes, self.uow.catalog.get(AgentSpec, self.name))

    @property
    def next_depth(self) -> int:
        if self.actor.hop_depth is not None:
            return self.actor.hop_depth + 1
        message = headers.carried_by(self.uow.get(self.run.root_id))
        return message.depth + 1 if message else 1

    def operation_id(self, payload: Json, key: str | None = None) -> str:
        """Return the name of the work that the sender asks for.

        A sender whose call is delivered again, or retried, asks for the same work, and so its peer gets the same name.
        Give the payload unscreened, since two that differ may be alike once they are redacted.
        """
        within = self.actor.hop_operation or ids.operation_id(self.run.operation_id, self.run.state["turn"])
        return ids.operation_id(within, self.mode, self.target, self.occurrence, jsontext.canonical([key, payload]))

    def require_open_call(self) -> None:
        if self.actor.call != open_call(self.run):
            raise call_is_over()

    def attempt(self, action: Callable[[Self], T]) -> T | Refusal:
        """Act. A refusal is noted and returned, since raising it would roll its event back."""
        try:
            return action(self)
        except Refusal as refusal:
            self.note("hop", allowed=False, code=refusal.code, message=refusal.message)
            return refusal

    def receiver(self) -> str:
        """Return the agent that is addressed, or refuse if this sender may not call it in this mode."""
        guards.check(self.uow.catalog, self.run, self.actor.path, self.target, self.next_depth)
        if spent := budgets.usage_spent(self.uow, self.run):
            raise Refusal(429, spent.code, spent.message)
        if self.mode == "sync":
            guards.require_synchronous(self.uow.catalog, self.target)
        return self.target

    def begin_hop(self, receiver: str, payload: Json, message_id: str | None = None) -> tuple[Json, MessageHeaders]:
        """Screen, charge and note a synchronous hop, and return the body and the headers for its callee."""
        run = {**lineage(self.run), "operationId": self.operation_id(payload)}
        payload = self.screen(receiver, "input", self.screen(self.name, "output", payload))
        message = self.spend_hop(receiver, message_id)
        self.note_allowed(message)
        return {"input": payload, "run": run}, message

    def end_hop(self, message: MessageHeaders, result: HopResult) -> None:
        """Record a synchronous hop's result. The callee's usage is counted even if the run has ended by now."""
        budgets.add_usage(self.uow, self.run, Usage.from_json(result.usage))
        if self.run.is_final:
            return
        checks.report(self.uow, self.run, "output", result.hits, self.target)
        if result.failure:
            self.note("hop_failed", messageId=message.message_id, code=result.failure)

    def screen(self, agent: str, stage: Stage, payload: Json) -> Json:
        """Return the payload as the guardrails of `agent` leave it. A payload is the output of whoever sends it."""
        [screened] = checks.screen(self.uow, agent, stage, [payload])
        checks.report(self.uow, self.run, stage, screened.hits, agent)
        if screened.blocked:
            raise Refusal(403, "guardrail_denied", checks.why_blocked(screened, stage))
        return screened.value

    def spend_hop(self, receiver: str, message_id: str | None = None) -> MessageHeaders:
        left = guards.spend_hop(self.uow, receiver)
        message_id = message_id or str(ids.new_id(self.uow.now, self.uow.env.random))
        return headers.stamp(self.uow.catalog, self.run, self.actor.path, receiver, message_id, self.next_depth, left)

    def note(self, type: str, **data: Json) -> None:
        hop = {"from": self.name, "to": self.target, "mode": self.mode, "depth": self.next_depth}
        self.uow.emit(self.run, type, hop | data)

    def note_allowed(self, message: MessageHeaders, **data: Json) -> None:
        self.note("hop", allowed=True, messageId=message.message_id, budgetRemaining=message.budget_remaining, **data)


def parse_payload(body: bytes) -> Json:
    if len(body) > limits.PAYLOAD_BYTES:
        raise too_large()
    try:
        return jsontext.loads(body)
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The payload {error}.") from None


def too_large() -> Refusal:
    return Refusal(
        413, "too_large", f"The payload is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}."
    )


def call_is_over() -> Refusal:
    return Refusal(401, "unauthenticated", "The call that this run token came with is over.")
