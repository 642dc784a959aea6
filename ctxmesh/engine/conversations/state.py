"""A conversation as plain data, and what the engine needs of its storage."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Protocol, TypedDict, cast
from uuid import UUID

from ctxmesh.engine.agent_requests import AgentContext, TeamMemberRef, leading, team_context
from ctxmesh.engine.runs import Run
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

EXECUTOR = "turn"


class Message(NamedTuple):
    position: int
    role: str
    agent: str | None
    content: Json
    run_id: UUID
    created_at: datetime


def as_history(message: Any) -> Json:
    """Render the engine's `Message`, or the Django model of the same fields, as an agent is shown it."""
    return {"role": message.role, **({"agent": message.agent} if message.agent else {}), "content": message.content}


@dataclass
class Conversation:
    """It is changed only under the lock of its stream, whose id it shares."""

    id: UUID
    namespace: str
    user_id: int
    username: str
    scopes: list[str]
    """Its owner's, when it was opened."""
    team: str | None
    active_agent: str
    active_member: str
    """The active agent's name in the team."""
    current_run_id: UUID | None = None
    """The run that is answering."""
    length: int = 0
    """How many messages it has."""
    labels: dict[str, str] = field(default_factory=dict)
    """Each of its turns gets them."""
    new_messages: list[Message] = field(default_factory=list)
    """The messages that are not saved yet."""


class ConversationStore(Protocol):
    def load(self, conversation_id: UUID) -> Conversation: ...

    def load_messages(self, conversation_id: UUID, first: int, end: int, max_bytes: int) -> list[Message]:
        """Load the messages from `first` to before `end`, leaving out the oldest until the rest fit in `max_bytes`."""

    def held_runs(self, conversation_id: UUID, limit: int | None) -> list[UUID]:
        """Return the runs that wait for their turn, oldest first."""

    def save(self, conversation: Conversation) -> None: ...


class Principal(TypedDict):
    user_id: int
    username: str
    scopes: list[str]


class TurnContext(AgentContext, total=False):
    turn: int
    """Which message of its conversation this run answers."""
    speaker: TeamMemberRef
    """This run's place in its conversation's team."""
    owner: Principal
    """The conversation's owner, when someone else sent the message. A handoff acts for the owner."""
    transfers: int
    summary: str
    """What stands in for the history, after a handoff without it."""
    summary_by: str


def context_of(run: Run) -> TurnContext:
    return cast(TurnContext, run.context)


def speaking(catalog: Catalog, agent: str, speaker: TeamMemberRef | None, turn: int, transfers: int) -> TurnContext:
    """Return the context of a turn. Its agent delegates in its own team, under the conversation's caps."""
    own = team_context(catalog, agent)
    if speaker and (team := catalog.get(TeamSpec, speaker["team"])):
        caps = TurnContext(speaker=speaker, registry=team.registry_ref, max_delegations=team.routing.max_delegations)
        own = (own or leading(catalog, speaker)) | caps
    return cast(TurnContext, own | TurnContext(turn=turn, transfers=transfers))
