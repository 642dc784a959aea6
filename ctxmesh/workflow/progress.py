"""This module defines a workflow run's stored state, and the moves that its interpreter can ask for."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypedDict, TypeVar

from ctxmesh.failures import Failure
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.cel import Meter

T = TypeVar("T")

OutputRef = int | list[int] | str | dict[str, Json]
"""Where an output is, as one run sees it.

It is a child's position; for a map, a range of positions; in a fork, a key of what it reuses; `{"value": id}` for one
that is kept with the stream; or `{"body": position, "at": ref}` for one that a body has left.
"""


class MapSize(TypedDict):
    items: int
    reused: int
    """How many of its items a retry took as done."""


class Progress(TypedDict, total=False):
    """The stored state of a workflow's run, or of a body's. It does not grow with a map or a loop."""

    step: str
    phase: Literal["enter", "start", "running", "until", "waiting", "asked", "succeeded", "failed"]
    entered: list[str]
    visits: int
    """How many times any step has been entered."""
    revisits: dict[str, int]
    """How many times each step has been entered again."""
    unpaid_revisit: bool
    """The step was entered before, and has not yet spent a spawn this time."""
    outputs: dict[str, OutputRef]
    output: OutputRef | None
    """The step's own output, until the next step is entered."""
    exports: dict[str, OutputRef]
    """The outputs that the bodies of a loop or a parallel have left, until the next step is entered."""
    failure: Json
    """The step's own failure, until the step is left."""
    error: Json
    """The last failure that was caught."""
    is_fatal: bool
    """A body has failed in a way that ends its whole workflow."""
    free_work: int
    """The bodies and the rounds below the outermost workflow that have cost no spawn."""
    signals: list[Json]
    """The signals that no step has taken yet, oldest first. Each has its `name`, its event's `seq` and a `ref`."""

    origin: Json
    """For a fork, the `step`, `outputs` and `error` that it began with, and the `gates` that stood before that step."""
    gates: list[Json]
    """For a fork, the gates that are still to be asked, before anything runs."""
    earlier_spawns: int
    """For a retry: the sub-runs that the old runs had, since their `revisits` still count."""
    is_resumed: bool
    """For a retry: the step is the one at which the old run stopped, and has a `Checkpoint`."""

    first: int
    """The position of the step's first child."""
    index: int
    """A map's next item, a parallel's next branch, or a loop's next iteration."""
    maps: dict[str, MapSize]
    """The size of each map at its latest visit, so that its progress can be shown."""
    lanes: int
    """How many of a map's items may be in flight. It is less than the map asks for while its tenant lacks room."""
    recheck: float
    """When a map that could not fill its lanes is to try again, in seconds since the epoch."""
    rechecks: int
    """How many times in a row it has found no more room."""
    size: int
    """The bytes of a map's output so far."""
    deadline: float | None
    """When a step that has no sub-run to expire for it runs out of its `timeoutSeconds`, in seconds since the epoch."""
    wake: float
    """When a wait for a time is over, in seconds since the epoch."""


class Checkpoint(TypedDict, total=False):
    """How far the old run had come within the step that a retry starts at. Its keys for items are numbers as text."""

    done: dict[str, Json]
    """The outputs of the items that succeeded."""
    attempts: dict[str, Json]
    """What the engine is to carry over from the last attempt at each other item. A call's is that of item 0."""
    iterations: int
    """How many iterations a loop had finished."""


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


@dataclass(frozen=True)
class Ending:
    """The outcome of an attempt."""

    position: int
    item: int | None
    retry: int
    failure: Failure | None
    size: int = 0
    has_started: bool = True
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
class Pause:
    """Ask for the approval of this step."""

    step: Step


@dataclass(frozen=True)
class Inquire:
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


Move = Launch | Pause | Inquire | Sleep | Continue | Complete | Abort


@dataclass(frozen=True)
class Allowance:
    """The number of attempts that may still start, and the failure for one more than that."""

    left: int
    failure: Failure


@dataclass(frozen=True)
class Enclosure:
    """What a body has from the steps around it. A workflow's own run has nothing."""

    owners: tuple[Step, ...] = ()
    """The maps, loops and parallels that it is in, innermost first."""
    outputs: Mapping[str, Callable[[], Json]] = field(default_factory=dict)
    items: Mapping[str, Callable[[], Json]] = field(default_factory=dict)
    error: Json = None

    @property
    def map_step(self) -> Step | None:
        return next((owner for owner in self.owners if owner.map), None)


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

    @property
    def spawns(self) -> int:
        """Return how many sub-runs the run has spent."""

    def enclosure(self) -> Enclosure: ...

    def input(self) -> Json:
        """Return the workflow's input."""

    def input_of(self, position: int) -> Json:
        """Return the input that a child was given."""

    def output(self, ref: OutputRef) -> Json: ...

    def keep(self, output: Json) -> OutputRef:
        """Store an output that no child has."""

    def outputs_since(self, first: int) -> dict[int, Json]:
        """Return the output of each item that has succeeded, among the children from this position on."""

    def failures_since(self, first: int) -> dict[int, Failure]:
        """Return the last failure of each item that has had one, among the children from this position on."""

    def checkpoint(self) -> Checkpoint: ...

    def take_signal(self, step: Step) -> OutputRef | None:
        """Use up the oldest kept signal that the step waits for, if there is one, and return its payload."""

    def schema_error(self, schema: Json, output: Json) -> str | None: ...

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

    def can_pause(self, step: Step) -> bool:
        """Tell whether anything in the step's bodies, at any depth, waits for a time, a signal or a person."""

    def spend(self, spawns: int) -> None:
        """Charge the budget for work that starts no attempt."""

    def spend_free_work(self) -> int:
        """Count one more body or round that costs no spawn, and return how many the outermost workflow has had."""

    def step_left(self, event: dict[str, Json]) -> None: ...
