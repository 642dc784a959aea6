"""The agent behind a run token, and what it may send. All that is known of it comes from the token and the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from uuid import UUID

from apps.registry import ratelimit
from apps.registry.specs.agent import AgentSpec
from apps.runs import ids
from apps.runs.agents import envelopes, identity
from apps.runs.agents.executor import open_call
from apps.runs.engine import budgets, locking
from apps.runs.engine.tree import Tree
from apps.runs.mesh import guards
from apps.runs.models import Run
from ctxmesh import jsontext
from ctxmesh.envelope import Postmark
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json


@dataclass(frozen=True)
class Attempt:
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
    attempt: Attempt

    @property
    def path(self) -> list[str]:
        return identity.path_in(self.claims["act"])

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def target(self) -> str:
        """As the agent wrote it, so not always a name, less the sender's own namespace."""
        return self.attempt.target.removeprefix(f"{self.run.namespace}/")[:130]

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

    def spend_hop(self, receiver: str) -> Postmark:
        left = guards.spend_hop(self.tree, receiver)
        message_id = str(ids.new_id())
        return envelopes.stamp(self.tree.catalog, self.run, self.path, receiver, message_id, self.next_depth, left)

    def note(self, type: str, **data: Json) -> None:
        hop = {"from": self.name, "to": self.target, "mode": self.attempt.mode, "depth": self.next_depth}
        self.tree.emit(self.run, type, hop | data)

    def note_allowed(self, postmark: Postmark, **data: Json) -> None:
        self.note("hop", allowed=True, messageId=postmark.message_id, budgetRemaining=postmark.budget_remaining, **data)


@contextmanager
def sending(attempt: Attempt) -> Iterator[Sender]:
    """The sender, under its tree's lock. A refusal inside the block is committed as an event, and then raised."""
    claims, refused = identity.verify(attempt.token), None
    if attempt.launcher not in (None, claims["aud"]):
        message = f"The run token is for {claims['aud']}, but this is the launcher of {attempt.launcher}."
        raise Refusal(401, "unauthenticated", message)
    closed = Refusal(401, "unauthenticated", "The call that this run token came with is over.")
    try:
        with locking.tree_of(UUID(claims["run"])) as tree:
            sender = Sender(tree, tree.get(UUID(claims["run"])), claims, attempt)
            if sender.call != open_call(sender.run):
                raise closed
            try:
                yield sender
            except Refusal as refusal:
                ratelimit.spend(attempt.token)  # a refusal spends no hop, so only this bounds their events
                sender.note("hop", allowed=False, code=refusal.code, message=refusal.message)
                refused = refusal
    except locking.Unavailable:
        raise closed from None
    if refused:
        raise refused


def parse_payload(body: bytes) -> Json:
    try:
        return jsontext.loads(body)
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The payload {error}.") from None
