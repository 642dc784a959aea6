"""The agent behind a run token, and what it may send. All that is known of it comes from the token and the run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from apps.accounts import ratelimit
from apps.agents import envelopes, identity, screening
from apps.agents.executor import open_call
from apps.mesh import guards
from apps.runs import ids
from apps.runs.engine import budgets, locking
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import jsontext, limits
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.guardrails import Hit, Stage
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec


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

    tree: Tree
    run: Run
    claims: dict[str, Json]
    attempt: HopRequest

    @property
    def path(self) -> list[str]:
        return identity.path_in(self.claims["act"])

    @property
    def name(self) -> str:
        return self.path[-1]

    @cached_property
    def target(self) -> str:
        """The target without the sender's own namespace. One that names no agent is the sender's text, so screened."""
        catalog, target = self.tree.catalog, self.attempt.target.removeprefix(f"{self.run.namespace}/")
        if catalog.party(target):
            return target
        screened = catalog.guardrails(self.name).screen(target, "output")
        return "[REDACTED]" if screened.blocked else str(screened.value)[:130]

    @property
    def scopes(self) -> list[str]:
        return identity.narrowed(self.claims["scope"].split(), self.tree.catalog.get(AgentSpec, self.name))

    @property
    def call(self) -> str:
        """The call to the run's own agent that all this is part of."""
        return str(self.claims.get("hop", self.claims)["call"])

    @property
    def next_depth(self) -> int:
        if "hop" in self.claims:
            return int(self.claims["hop"]["depth"]) + 1
        message = envelopes.carried_by(self.tree.get(self.run.root_id))
        return message.depth + 1 if message else 1

    def receiver(self) -> str:
        """The agent that the attempt is addressed to, if this sender may call it."""
        guards.check(self.tree.catalog, self.run, self.path, self.target, self.next_depth)
        if spent := budgets.tokens_spent(self.tree, self.run):
            raise Refusal(429, spent.code, spent.message)
        return self.target

    def screen(self, agent: str, stage: Stage, payload: Json) -> Json:
        """The payload as the guardrails of `agent` leave it. A payload is the output of whoever sends it."""
        screened = self.tree.catalog.guardrails(agent).screen(payload, stage)
        self.note_hits(agent, stage, screened.hits)
        if screened.blocked:
            raise Refusal(403, "guardrail_denied", screening.why_blocked(screened, stage))
        return screened.value

    def spend_hop(self, receiver: str, message_id: str | None = None) -> MessageHeaders:
        left = guards.spend_hop(self.tree, receiver)
        message_id = message_id or str(ids.new_id())
        return envelopes.stamp(self.tree.catalog, self.run, self.path, receiver, message_id, self.next_depth, left)

    def note(self, type: str, **data: Json) -> None:
        hop = {"from": self.name, "to": self.target, "mode": self.attempt.mode, "depth": self.next_depth}
        self.tree.emit(self.run, type, hop | data)

    def note_allowed(self, postmark: MessageHeaders, **data: Json) -> None:
        self.note("hop", allowed=True, messageId=postmark.message_id, budgetRemaining=postmark.budget_remaining, **data)

    def note_hits(self, agent: str, stage: Stage, hits: Sequence[Hit]) -> None:
        for hit in hits:
            data = {"agent": agent, "stage": stage, "rule": hit.rule, "action": hit.action}
            self.tree.emit(self.run, "guardrail", data)


@contextmanager
def locked(attempt: HopRequest) -> Iterator[Sender]:
    """The sender, under its tree's lock, if the call that its token came with is still open."""
    claims = identity.verify(attempt.token)
    if attempt.launcher not in (None, claims["aud"]):
        message = f"The run token is for {claims['aud']}, but this is the launcher of {attempt.launcher}."
        raise Refusal(401, "unauthenticated", message)
    closed = Refusal(401, "unauthenticated", "The call that this run token came with is over.")
    try:
        with locking.tree_of(UUID(claims["run"])) as tree:
            sender = Sender(tree, tree.get(UUID(claims["run"])), claims, attempt)
            if sender.call != open_call(sender.run):
                raise closed
            yield sender
    except locking.Unavailable:
        raise closed from None


@contextmanager
def sending(attempt: HopRequest) -> Iterator[Sender]:
    """Like `locked`, but a refusal inside the block is committed as an event, and then raised."""
    refused = None
    with locked(attempt) as sender:
        try:
            yield sender
        except Refusal as refusal:
            ratelimit.spend(attempt.token)  # a refusal spends no hop, so only this bounds their events
            sender.note("hop", allowed=False, code=refusal.code, message=refusal.message)
            refused = refusal
    if refused:
        raise refused


def refuse_oversized(attempt: HopRequest) -> None:
    limit = limits.in_words(limits.PAYLOAD_BYTES)
    with sending(attempt):
        raise Refusal(413, "too_large", f"The payload is larger than the limit of {limit}.")


def parse_payload(body: bytes) -> Json:
    try:
        return jsontext.loads(body)
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The payload {error}.") from None
