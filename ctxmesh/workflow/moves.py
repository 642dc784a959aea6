"""This module defines the moves that the interpreter can ask of the engine, and how it is told of an attempt's end."""

from collections.abc import Mapping
from dataclasses import dataclass

from ctxmesh.failures import Failure
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.progress import OutputRef


@dataclass(frozen=True)
class Attempt:
    """One try of a step, or of one item, branch or iteration. It becomes a child run."""

    step: Step
    input: Json
    item: int | None = None
    retry: int = 0
    delay: float = 0
    deadline: float | None = None
    """The deadline of its owner."""
    after: "Ending | None" = None
    """For a retry: how the last attempt ended."""
    is_body: bool = False
    """Whether it walks a body that starts with `step`, rather than making that step's call."""
    carried_over: Json = None
    """Its entry among a `Checkpoint`'s attempts."""
    identity: str | None = None
    """For the first attempt at a map's item: what it is known by, wherever in the list it stands."""


@dataclass(frozen=True)
class Ending:
    """The outcome of an attempt."""

    position: int
    item: int | None
    retry: int
    failure: Failure | None
    size: int = 0
    has_passed_gate: bool = True
    """Whether it was approved, if it had to be. It may still have ended before it could start."""
    exports: Mapping[str, OutputRef] | None = None
    """For a body: the outputs of its steps."""
    is_fatal: bool = False


@dataclass(frozen=True)
class Launch:
    """Start these attempts, if there are any, and wait for one to end."""

    attempts: list[Attempt]
    recheck: float | None = None
    """When to ask again, for a map that could not fill its lanes."""


@dataclass(frozen=True)
class AskApproval:
    """Ask for the approval of this step."""

    step: Step


@dataclass(frozen=True)
class AskInput:
    """Ask a person for the output of this step."""

    step: Step
    input: Json


@dataclass(frozen=True)
class Sleep:
    """Wait until a time, if one is given, or for a signal, if one is named."""

    until: float | None
    message: str
    signal: str | None = None


@dataclass(frozen=True)
class Continue:
    """Drop the attempts that are still open, and ask again."""


@dataclass(frozen=True)
class Complete:
    """End the run with this output."""

    output: Json


@dataclass(frozen=True)
class Abort:
    """End the run with this failure."""

    failure: Failure
    is_fatal: bool = False
    """Whether it ends the bodies around it and their workflow too, as a spent budget does."""


Move = Launch | AskApproval | AskInput | Sleep | Continue | Complete | Abort
