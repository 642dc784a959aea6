"""This module defines the status that the server reports of a resource.

These shapes describe it to Kubernetes; `conditions` builds it.
"""

from typing import Literal

from ctxmesh.shapes import Shape


class Condition(Shape):
    """One thing that is or is not so."""

    type: str
    """`Validated`: it is sound, and can run. `Synced`: the cluster and the platform agree about it."""
    status: Literal["True", "False"]
    """Whether it is so."""
    reason: str
    """Why, in one word."""
    message: str
    """Why, with every fault."""
    observed_generation: int
    """The generation that this speaks of."""
    last_transition_time: str
    """When `status` last changed."""


class StatusWarning(Shape):
    """Advice that does not stop the resource from running."""

    code: str
    """Its kind."""
    message: str
    """What is doubtful, and where."""


class Status(Shape):
    """What the platform has found. It ignores what others write here."""

    observed_generation: int | None = None
    """The generation that the platform last looked at."""
    conditions: list[Condition] = []
    """Whether it is sound, and whether it is in sync."""
    warnings: list[StatusWarning] = []
    """Advice that does not stop it from running."""


class RegistryStatus(Status):
    members: list[str] = []
    """The agents that belong to it."""


class AgentStatus(Status):
    registry: str | None = None
    """The AgentRegistry that it belongs to."""
    url: str | None = None
    """Where the cluster serves an `image` agent."""


class WorkflowStatus(Status):
    spec_hash: str | None = None
    """A digest of the spec, which each run pins when it starts."""
