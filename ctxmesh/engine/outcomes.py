"""The closed set of things that an executor can decide. `transitions.apply` carries them out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from uuid import UUID

from ctxmesh.engine.pins import Pin
from ctxmesh.engine.runs import RunContext
from ctxmesh.failures import Failure, FailureType, Status
from ctxmesh.jsontext import Json


@dataclass(frozen=True)
class RunRequest:
    """A description of a run that is to be created."""

    kind: Literal["agent", "workflow", "body"]
    executor: str
    input: Json
    context: RunContext = field(default_factory=RunContext)
    agent: str | None = None
    workflow: str | None = None
    pin: Pin | None = None
    spec_hash: str | None = None
    step: str | None = None
    item: int | None = None
    output_schema: Json = None
    state: dict[str, Json] = field(default_factory=dict)
    reused: Json = None
    """For a fork: the outputs that it takes over, by step."""
    delay: float = 0
    delayed_by: Json = None
    """Its `waitingFor` during the delay."""
    expires_at: datetime | None = None
    """When it expires, even if it has not been let start by then."""
    gate: Json = None
    """An action that a person must approve before it starts."""
    gate_timeout: float | None = None
    """The seconds that they have for it, in place of the platform's default."""


@dataclass(frozen=True)
class Origin:
    """On whose behalf a root run acts, and what it continues."""

    user_id: int
    username: str
    context: RunContext = field(default_factory=RunContext)
    trace_id: str | None = None
    conversation_id: str | None = None
    handoff_from_id: UUID | None = None
    sender_id: UUID | None = None


@dataclass(frozen=True)
class Recheck:
    """A waiting run is to be advanced again at this time, even if no child has ended."""

    at: datetime
    waiting_for: Json = None


@dataclass(frozen=True)
class Finish:
    output: Json


@dataclass(frozen=True)
class Fail:
    failure: Failure
    status: Status = Status.FAILED


@dataclass(frozen=True)
class Spawn:
    """Start these children and wait. The executor has asked `budgets` first."""

    children: Sequence[RunRequest]
    recheck: Recheck | None = None


@dataclass(frozen=True)
class Wait:
    """Wait for the children that are still open, or for an answer from outside."""

    until: datetime | None = None
    """When the run expires."""
    wake_at: datetime | None = None
    """When it is advanced again, unless something else has moved it on."""
    waiting_for: Json = None
    signal: str | None = None
    """The name of the signal that it is to be given."""


@dataclass(frozen=True)
class Proceed:
    """Advance the run again. Children that are still open are no longer wanted."""


@dataclass(frozen=True)
class Ask:
    """Wait for a person."""

    action: dict[str, Json]
    timeout: float | None = None
    """If nobody has decided after these seconds, the run is advanced again. Without them it expires, in the end."""


@dataclass(frozen=True)
class Invoke:
    """Take a worker's slot for a call to the outside, after `delay` seconds, and give up at `until`."""

    delay: float = 0
    until: datetime | None = None
    waiting_for: Json = None


@dataclass(frozen=True)
class HandOff:
    """End here, and start `successor` as a new root."""

    successor: RunRequest
    origin: Origin


Outcome = Finish | Fail | Spawn | Wait | Proceed | Ask | Invoke | HandOff


@dataclass(frozen=True)
class Decision:
    """A person's answer to an `Ask`."""

    approved: bool
    username: str
    reason: str = ""
    output: Json = None
    """What they gave, if they were asked for input."""

    def denial(self, what: str) -> str:
        return f"{self.username} denied {what}: {self.reason}" if self.reason else f"{self.username} denied {what}."


def fail(type: FailureType, message: str) -> Fail:
    return Fail(Failure(type, message))


def cancelled(message: str) -> Fail:
    return Fail(Failure(FailureType.CANCELLED, message), Status.CANCELLED)


def expired(message: str, node: str | None = None) -> Fail:
    return Fail(Failure(FailureType.TIMEOUT, message, node), Status.EXPIRED)
