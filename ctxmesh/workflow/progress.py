"""This module defines the stored state of a workflow's run."""

from typing import Literal, TypedDict

from ctxmesh.jsontext import Json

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
