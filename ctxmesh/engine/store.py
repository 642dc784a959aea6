"""What the engine needs of storage. `PostgresStore` serves production, and `MemoryStore` needs no server.

A transaction locks streams, reads, and saves once at its end. So no read has to see a write of the same transaction.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol
from uuid import UUID

from ctxmesh.engine.pins import Pin
from ctxmesh.engine.runs import Event, PayloadName, Run
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog


@dataclass
class Stream:
    """One tree of runs, or all the trees of one conversation. It is their lock, and it numbers their events."""

    id: UUID
    namespace: str
    last_seq: int = 0
    hops: int = 0
    """How much of the registry's `hopBudget` its agents have spent."""
    catalog_revision: str | None = None
    """The namespace's revision as the stream was locked. It is not stored with the stream."""


class TurnEntry(NamedTuple):
    """One entry of the log of an agent's turns. It never changes."""

    run_id: UUID
    seq: int
    at: datetime
    data: Json


class KeptValue(NamedTuple):
    """A value that is no run's payload: a step's own output, or a signal's. It lasts as long as its stream."""

    stream_id: UUID
    data: Json


@dataclass
class Changes:
    streams: list[Stream] = field(default_factory=list)
    created: list[Run] = field(default_factory=list)
    """New runs, with all their payloads."""
    loaded: list[Run] = field(default_factory=list)
    """The store saves those that differ from what it loaded, and the output of any that has now succeeded."""
    events: list[Event] = field(default_factory=list)
    turn_entries: list[TurnEntry] = field(default_factory=list)
    dropped_turn_entries: list[tuple[UUID, int]] = field(default_factory=list)
    """The run and the `seq` of each entry that a new one supersedes."""
    pins: list[Pin] = field(default_factory=list)
    values: dict[UUID, KeptValue] = field(default_factory=dict)
    """By id. One that is stored already stays as it is."""


class Gone(Exception):
    """The run or the stream does not exist, or has been erased."""


class StaleWrite(Exception):
    """A run was not in the status and attempt that it was loaded with. The transaction is rolled back."""


class Store(Protocol):
    errors: tuple[type[Exception], ...]
    """The exceptions that are the store's failures, and say nothing about the run at hand."""

    def transaction(self) -> AbstractContextManager[object]:
        """Hold locks until the block ends. An exception rolls back what it saved."""

    def after_commit(self, callback: Callable[[], None]) -> None: ...

    def lock_stream(self, stream_id: UUID) -> Stream | None: ...

    def lock_streams_of(self, run_ids: Sequence[UUID], wait: bool) -> list[Stream]:
        """Lock the streams of these runs. Unless `wait`, leave out those that another transaction holds."""

    def lock_limit(self, name: str, wait: bool) -> bool:
        """Lock a limit that spans streams. Unless `wait`, return False if another transaction holds it."""

    def catalog(self, namespace: str, revision: str | None) -> Catalog:
        """Return today's resources. A revision that has just been read may spare a query."""

    def load_runs(self, run_ids: Sequence[UUID]) -> list[Run]:
        """Load these runs and all their ancestors."""

    def load_open_children(self, parent_id: UUID) -> list[Run]: ...

    def load_payload(self, run_id: UUID, name: PayloadName) -> Json: ...

    def load_outputs(self, parent_id: UUID, first: int, end: int) -> dict[int, Json]:
        """Load the output of each child that has succeeded at a position from `first` to before `end`, by its item."""

    def load_unsuccessful(self, parent_id: UUID, first: int, end: int) -> list[Run]:
        """Load the children at positions from `first` to before `end` that ended in any other way, in order."""

    def load_value(self, value_id: UUID) -> Json: ...

    def first_awaiting(self, top: Run, signal: str, now: datetime) -> UUID | None:
        """Return the oldest of `top` and its descendants that waits for the signal, and still has time to."""

    def load_turn_entries(self, run_id: UUID, first: int) -> list[Json]: ...

    def load_events(self, run: Run, type: str, own_only: bool) -> list[Event]:
        """Load the events of one type, in order: the run's own, or those of its whole tree."""

    def load_pin(self, pin_id: str) -> Json: ...

    def load_agent(self, namespace: str, name: str, revision: int) -> Json:
        """Load the spec of an earlier revision of an agent, or None if that is no longer kept."""

    def count_unfinished(self, namespaces: Sequence[str]) -> int: ...

    def count_running(self, namespace: str, agent: str) -> int: ...

    def oldest_parked(self, namespace: str, agent: str, limit: int) -> dict[UUID, datetime]:
        """Return when each of the agent's oldest parked runs was created."""

    def unpark(self, namespace: str, agent: str, max_concurrency: int, now: datetime) -> int:
        """Make the oldest parked runs due, as many as the agent has room for, and say how many those were."""

    def save(self, changes: Changes) -> None:
        """Write it all, or raise `StaleWrite`."""


def load_run(store: Store, run_id: UUID) -> Run | None:
    """Load one run, or return None if it has been erased or pruned."""
    return next((each for each in store.load_runs([run_id]) if each.id == run_id), None)
