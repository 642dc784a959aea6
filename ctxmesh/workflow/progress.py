"""This module defines a workflow run's stored state, and the moves that its interpreter can ask for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict, TypeVar

from ctxmesh.failures import Failure
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.cel import Meter

T = TypeVar("T")

OutputRef = int | list[int] | str
"""Where an output is: a child's position; for a map, a range of positions; in a fork, the name of a reused step."""


class Progress(TypedDict, total=False):
    """A workflow run's stored state. It does not grow with a map or a loop."""

    step: str
    phase: Literal["enter", "start", "running", "until", "succeeded", "failed"]
    entered: list[str]
    visits: int
    """How many times any step has been entered."""
    unpaid_revisit: bool
    """The step was entered before, and has not yet spent a spawn this time."""
    outputs: dict[str, OutputRef]
    output: OutputRef
    """The step's own output, until the step is left."""
    failure: Json
    """The step's own failure, until the step is left."""
    error: Json
    """The last failure that was caught."""

    origin: Json
    """For a fork, the `step`, `outputs` and `error` that it began with, and the `gates` that stood before that step."""
    gates: list[Json]
    """For a fork, the gates that are still to be asked, before anything runs."""

    first: int
    """The position of a map's first child."""
    index: int
    """A map's next item, or a loop's next iteration."""
    lanes: int
    """How many of a map's items may be in flight. It is less than the map asks for while its tenant lacks room."""
    recheck: float
    """When a map that could not fill its lanes is to try again, in seconds since the epoch."""
    size: int
    """The bytes of a map's output so far."""
    deadline: float | None
    """When a map or a loop runs out of its own `timeoutSeconds`, in seconds since the epoch."""


@dataclass(frozen=True)
class Attempt:
    """One try of a step, or of an item of a map or a loop. It becomes a child run."""

    step: Step
    input: Json
    item: int | None = None
    retry: int = 0
    delay: float = 0
    deadline: float | None = None
    """The deadline of its map or loop."""
    after: Failure | None = None
    """For a retry: how the last attempt failed."""


@dataclass(frozen=True)
class Ending:
    """The outcome of an attempt."""

    position: int
    item: int | None
    retry: int
    failure: Failure | None
    size: int = 0
    has_started: bool = True


@dataclass(frozen=True)
class Launch:
    """Start these attempts, if there are any, and wait for one to end."""

    attempts: list[Attempt]
    recheck: float | None = None
    """When to ask again, for a map that could not fill its lanes."""


@dataclass(frozen=True)
class Pause:
    """Ask for the approval of this step."""

    step: Step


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


Move = Launch | Pause | Continue | Complete | Abort


@dataclass(frozen=True)
class Allowance:
    """The number of attempts that may still start, and the failure for one more than that."""

    left: int
    failure: Failure


class Host(Protocol):
    """The interpreter's whole view of the run, which the engine provides."""

    @property
    def now(self) -> float: ...

    @property
    def children(self) -> int: ...

    @property
    def open_children(self) -> int: ...

    @property
    def max_fan_out(self) -> int: ...

    @property
    def has_done_enough(self) -> bool:
        """Tell whether what is left to do should wait for another transaction."""

    def jitter(self) -> float:
        """Return a random number from 0 to 1."""

    def input(self) -> Json: ...

    def input_of(self, position: int) -> Json:
        """Return the input that a child was given."""

    def output(self, ref: OutputRef) -> Json: ...

    def once(self, key: int, compute: Callable[[], Json]) -> Json:
        """Return `compute()`, which is costly and always gives the same for one key."""

    def evaluate(self, key: Hashable, compute: Callable[[Meter], T], only_if_cheap: bool = False) -> T:
        """Return `compute(meter)`, whose expressions share one budget. `key` names it within this visit to the step.

        One that is costly is made outside the transaction or, with `only_if_cheap`, raises `NotCheap`.
        """

    def allowance(self) -> Allowance: ...

    def spawns_left(self) -> Allowance:
        """Return an allowance that counts only the bounds on depth and on the number of sub-runs."""

    def room_in_tenant(self) -> int:
        """Return how many more runs the tenant's `maxActiveRuns` allows."""

    def spend(self, spawns: int) -> None:
        """Charge the budget for work that starts no attempt."""

    def step_left(self, event: dict[str, Json]) -> None: ...
