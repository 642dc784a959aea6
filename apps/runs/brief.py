"""What a run is told when it is made. Stored as JSON on the run, so a key keeps its meaning for good."""

from typing import TypedDict

from ctxmesh.jsontext import Json
from ctxmesh.specs.budget import SpawnBudget


class Budget(TypedDict):
    fan_out: int
    depth: int
    total: int
    tokens: int | None


class Seating(TypedDict):
    """A place in a team."""

    team: str
    seat: str


class Principal(TypedDict):
    user_id: int
    username: str
    scopes: list[str]


class Brief(TypedDict, total=False):
    scopes: list[str]
    """The most that this run may exercise. Its agent's own list narrows it further."""
    path: list[str]
    """The agents that acted to get here, first to last. Empty when a user did."""
    registry: str
    """The registry that this run's agent must still belong to."""
    budget: Budget
    """Bounds everything below this run."""
    timeout: float
    retry: int
    """How many attempts at the same step came before this one."""

    seating: Seating
    fan_out: int
    max_delegations: int
    """Caps the delegations below this run, unless a run above has a cap too."""

    pin: str
    """The pinned workflow specs."""
    forked_from: str
    reviewed: bool
    """A person had to approve the workflow as a whole, and so must approve a fork of it."""
    indirect: bool
    """A plan may not use agents that have `directInvoke: false`."""

    turn: int
    """Which message of its conversation this run answers."""
    speaker: Seating
    """This run's place in its conversation's team."""
    owner: Principal
    """The conversation's owner, when someone else sent the message. A handoff acts for the owner."""
    transfers: int
    summary: str
    """Stands in for the history, after a handoff without it."""
    summary_by: str

    postmark: dict[str, Json]
    """The asynchronous message that this root delivers."""

    parent_span: str
    """The caller's span, for a root that continues a trace."""
    trace_flags: str


def pin_budget(spec: SpawnBudget) -> Budget:
    return Budget(
        fan_out=spec.max_fan_out, depth=spec.max_spawn_depth, total=spec.max_total_spawns, tokens=spec.max_tokens
    )
