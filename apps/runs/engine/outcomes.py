"""The closed set of things that an executor can decide. `transitions.apply` carries them out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from apps.runs.brief import Brief
from ctxmesh.failures import Failure, FailureType, Status
from ctxmesh.jsontext import Json


@dataclass(frozen=True)
class Draft:
    """A run that does not exist yet."""

    kind: Literal["agent", "workflow"]
    executor: str
    input: Json
    brief: Brief = field(default_factory=Brief)
    agent: str | None = None
    workflow: str | None = None
    spec_hash: str | None = None
    step: str | None = None
    item: int | None = None
    output_schema: Json = None
    state: dict[str, Json] = field(default_factory=dict)
    memory: Json = None
    delay: float = 0
    delayed_by: Json = None
    """Its `waitingFor` during the delay."""
    expires_at: datetime | None = None
    """When it expires, even if it has not been let start by then."""
    gate: Json = None
    """An action that a person must approve before it starts."""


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

    children: Sequence[Draft]
    recheck: "Recheck | None" = None


@dataclass(frozen=True)
class Recheck:
    """A waiting run is to be advanced again at this time, even if no child has ended."""

    at: datetime
    waiting_for: Json


@dataclass(frozen=True)
class Wait:
    """For the children that are still open, or for an answer from outside."""

    until: datetime | None = None


@dataclass(frozen=True)
class Proceed:
    """There is more to decide. Children that are still open are no longer wanted."""


@dataclass(frozen=True)
class Ask:
    """Wait for a person."""

    action: dict[str, Json]


@dataclass(frozen=True)
class Call:
    """Take a worker's slot for a call to the outside, after `delay` seconds, and give up at `until`."""

    delay: float = 0
    until: datetime | None = None
    waiting_for: Json = None


@dataclass(frozen=True)
class HandOff:
    """End here, and start `successor` as a new root."""

    successor: Draft


Outcome = Finish | Fail | Spawn | Wait | Proceed | Ask | Call | HandOff


@dataclass(frozen=True)
class Decision:
    """A person's answer to an `Ask`."""

    approved: bool
    username: str
    reason: str = ""

    def denial(self, what: str) -> str:
        return f"{self.username} denied {what}: {self.reason}" if self.reason else f"{self.username} denied {what}."


def fail(type: FailureType, message: str) -> Fail:
    return Fail(Failure(type, message))


def cancelled(message: str) -> Fail:
    return Fail(Failure(FailureType.CANCELLED, message), Status.CANCELLED)


def expired(message: str) -> Fail:
    return Fail(Failure(FailureType.TIMEOUT, message), Status.EXPIRED)
