"""What a transaction leaves for the world to do once it has committed: messages, timers, notices and a call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self
from uuid import UUID

from ctxmesh.engine.runs import Run
from ctxmesh.engine.usage import Usage
from ctxmesh.jsontext import Json


class ExecuteMessage(NamedTuple):
    """One occasion on which a run is due. Once the run is due at another time, or not at all, it is void."""

    namespace: str
    run_id: str
    parent_id: str
    due: str

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.from_row(run.namespace, run.id, run.parent_id, run.due_at)

    @classmethod
    def from_row(cls, namespace: str, run_id: UUID, parent_id: UUID | None, due_at: datetime | None) -> Self:
        return cls(namespace, str(run_id), str(parent_id or ""), f"{due_at.timestamp():.6f}" if due_at else "")

    @property
    def key(self) -> str:
        return f"{self.run_id}@{self.due}"


class ResumeMessage(NamedTuple):
    """A waiting run's wait is over."""

    namespace: str
    run_id: str


class Timer(NamedTuple):
    """A moment at which a run becomes due, or reaches its deadline."""

    at: datetime
    run_id: UUID


class Observation(NamedTuple):
    """An event with its run, for metrics and logs. The type `usage` is observed but not stored."""

    run: Run
    type: str
    data: Mapping[str, Json]


@dataclass
class Effects:
    """Any of these may be lost, or come twice. The store has all that is needed to make up for that."""

    executes: list[ExecuteMessage] = field(default_factory=list)
    resumes: list[ResumeMessage] = field(default_factory=list)
    timers_set: list[Timer] = field(default_factory=list)
    timers_cleared: list[Timer] = field(default_factory=list)
    backlogged: set[str] = field(default_factory=set)
    """The namespaces that have due runs with no message."""
    aborts: list[UUID] = field(default_factory=list)
    """The runs whose call in flight is no longer wanted."""
    streams: set[UUID] = field(default_factory=set)
    """The streams that have new events."""
    resting: list[Run] = field(default_factory=list)
    """The runs that have ended, or now need a person."""
    observations: list[Observation] = field(default_factory=list)


class Work:
    """The base of what an executor asks a worker to do in a slot, outside any transaction."""

    @property
    def usage(self) -> Usage:
        """What it has used so far, which counts even if it ends with no answer."""
        return Usage()


class Claim(NamedTuple):
    """The right to make one call and to record its answer. A later claim on the run voids it."""

    run_id: UUID
    attempt: int
    work: Work


@dataclass
class InlineBudget:
    """How much the caller of a transaction may do itself, and what that leaves it with. The rest goes by message."""

    advances: int = 0
    """How many more of the runs that become ready it may advance."""
    worker_id: UUID | None = None
    """Its worker, while that is free to make a call."""
    can_call_back: bool = False
    """Whether it is a Celery task, which can have a `resume` follow it."""

    claim: Claim | None = None
    """The call that it is now to make."""
    callback: ResumeMessage | None = None
    """The `resume` that is to follow it."""
