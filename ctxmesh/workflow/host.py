"""This module defines what the interpreter needs of the engine."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from ctxmesh.failures import Failure
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.cel import Meter
from ctxmesh.workflow.progress import Checkpoint, OutputRef

T = TypeVar("T")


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
    def is_over_inline_cost(self) -> bool:
        """Tell whether this transaction has done so much that the rest should wait for another."""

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

    def cached(self, key: Hashable, compute: Callable[[], Json]) -> Json:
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
