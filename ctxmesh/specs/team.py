"""This module defines the spec of an AgentTeam."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from ctxmesh.shapes import Name, Shape
from ctxmesh.specs.budget import SpawnBudget
from ctxmesh.specs.text import Description

MAX_MEMBERS = 65


class Supervisor(Shape):
    """The agent that a team's work starts with. In other agents' lists it goes by its `agentRef`."""

    agent_ref: Name
    """The agent."""
    description: Description = ""
    """What to hand back to it, for the agents that may."""
    delegate_to: list[Name] | None = Field(None, max_length=MAX_MEMBERS)
    """Whom it may ask for an answer. By default, the whole roster."""
    transfer_to: list[Name] = Field([], max_length=MAX_MEMBERS)
    """Whom it may hand the conversation to."""


class RosterEntry(Shape):
    """An agent or a workflow that the team can call on."""

    name: Name
    """What the team's lists and tools call it."""
    agent_ref: Name | None = None
    """The agent."""
    workflow_ref: Name | None = None
    """A workflow, in place of an agent. It takes delegations only."""
    description: Description = ""
    """What it is good for. A model chooses by this."""
    delegate_to: list[Name] = Field([], max_length=MAX_MEMBERS)
    """Whom it may ask for an answer."""
    transfer_to: list[Name] = Field([], max_length=MAX_MEMBERS)
    """Whom it may hand the conversation to."""

    @model_validator(mode="after")
    def _one_reference(self) -> Self:
        if (self.agent_ref is None) == (self.workflow_ref is None):
            raise ValueError("should set exactly one of agentRef and workflowRef")
        return self


class Routing(Shape):
    """Bounds on the routing that one user message may cause."""

    max_transfers: int = Field(5, ge=0, le=1000)
    """The most handoffs."""
    max_delegations: int = Field(20, ge=0, le=100_000)
    """The most delegations that succeed."""


@dataclass(frozen=True)
class TeamMember:
    """The supervisor or a roster entry, with its defaults resolved."""

    name: str
    agent: str | None
    workflow: str | None
    description: str
    delegate_to: tuple[str, ...]
    transfer_to: tuple[str, ...]


class TeamSpec(Shape):
    """A supervisor, the roster that it can call on, and who may pass work to whom."""

    registry_ref: Name
    """The AgentRegistry that the whole team belongs to."""
    supervisor: Supervisor
    """The agent that work starts with."""
    roster: list[RosterEntry] = Field(min_length=1, max_length=MAX_MEMBERS - 1)
    """The other agents and workflows."""
    spawn_budget: SpawnBudget = SpawnBudget()
    """Bounds on the sub-runs below the supervisor."""
    routing: Routing = Routing()
    """Bounds for each user message."""
    guests: bool = False
    """Users with the role `guest` may start it and talk to it."""

    @cached_property
    def lead(self) -> TeamMember:
        lead = self.supervisor
        targets = [entry.name for entry in self.roster] if lead.delegate_to is None else lead.delegate_to
        return TeamMember(
            lead.agent_ref, lead.agent_ref, None, lead.description, _once(targets), _once(lead.transfer_to)
        )

    @cached_property
    def members(self) -> dict[str, TeamMember]:
        """Return the members by name, the supervisor first."""
        members = {self.lead.name: self.lead}
        for entry in self.roster:
            targets = _once(entry.delegate_to), _once(entry.transfer_to)
            members.setdefault(
                entry.name, TeamMember(entry.name, entry.agent_ref, entry.workflow_ref, entry.description, *targets)
            )
        return members


def _once(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
