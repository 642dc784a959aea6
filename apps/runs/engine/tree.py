"""One transaction's view of a stream: its runs are changed in memory under its lock, then saved in one statement."""

import json
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from django.utils import timezone

from apps.registry import catalogs
from apps.runs.engine import observers, recall, store
from apps.runs.engine.recall import Recalled
from apps.runs.models import Run
from apps.runs.queue.courier import Mail
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog


@dataclass(frozen=True)
class Claim:
    """The right to make one call and to record its answer. A later claim on the run voids it."""

    run_id: UUID
    attempt: int
    work: Callable[[], Any]


@dataclass
class Shift:
    """How much the holder of the lock may do itself, and what that leaves it with. The rest goes to the broker."""

    moves: int = 0
    """How many more of the runs that become ready it moves on."""
    slot: UUID | None = None
    """Its worker's id, while it is free to make a call."""
    callback: UUID | None = None
    """The run that Celery can resume after this task."""
    claim: Claim | None = None
    needs_callback: bool = False


class Tree:
    def __init__(self, stream: store.StreamRow, shift: Shift | None = None) -> None:
        self.stream_id, self.namespace, self.last_seq, self._revision = stream
        self.shift = shift or Shift()
        self.now = timezone.now()
        self.agenda: deque[Run] = deque()
        self.vacated: set[str] = set()
        self.mail = Mail()
        self.happened: list[observers.Happening] = []
        self._runs: dict[UUID, Run] = {}
        self._stored: dict[UUID, store.Row] = {}
        self._payloads: dict[UUID, dict[str, str]] = {}
        self._events: list[store.Row] = []
        self._learned: dict[Hashable, Recalled] = {}

    @cached_property
    def catalog(self) -> Catalog:
        """Today's resources of the namespace."""
        return catalogs.current(self.namespace, self._revision)

    def get(self, run_id: UUID) -> Run:
        if run_id not in self._runs:
            self.adopt(store.load_with_ancestors([run_id]))
        return self._runs[run_id]

    def enclosing(self, run: Run) -> Iterator[Run]:
        """The run, then each one whose budget it spends: its ancestors, and the sender of a message."""
        yield run
        while above := run.parent_id or run.sender_id:
            run = self.get(above)
            yield run

    def open_children(self, run: Run) -> list[Run]:
        if not run.open_children:
            return []
        self.adopt(store.load_open_children(run.id))
        return [each for each in self._runs.values() if each.parent_id == run.id and not each.is_final]

    def add(self, run: Run) -> None:
        self._runs[run.id] = run
        for column in store.PAYLOADS:
            if (value := getattr(run, column)) is not None:
                self.write(run, column, value)

    def emit(self, run: Run, type: str, data: dict[str, Json]) -> None:
        self.last_seq += 1
        ids = {"stream_id": self.stream_id, "seq": self.last_seq, "root_id": run.root_id, "run_id": run.id}
        self._events.append({**ids, "type": type, "at": self.now, "data": store.as_text(data)})
        self.mail.streams.add(self.stream_id)
        self.happened.append((run, type, data))

    def write(self, run: Run, column: str, value: Json) -> None:
        setattr(run, column, value)
        self._payloads.setdefault(run.id, {})[column] = store.as_text(value)

    def read(self, run_id: UUID, column: str) -> Json:
        """A payload of a run. `output` may be read only once the run is final."""
        run = self._runs.get(run_id)
        if run is not None and column in run.__dict__:
            return run.__dict__[column]
        value = json.loads(store.load_payload(run_id, column))
        if run is not None:
            setattr(run, column, value)
        return value

    def recall(self, key: Hashable, compute: Callable[[], Json]) -> Json:
        """A value that never changes, computed once per process. It is shared, so it must not be mutated."""
        known = self._learned.get(key) or recall.get(key)
        if known is None:
            value = compute()
            known = self._learned[key] = Recalled(value, len(store.as_text(value)))
        return known.value

    def flush(self) -> None:
        """Save what has changed so far, so that a query in this transaction sees it."""
        store.save(self.collect(store.Changes()))

    def collect(self, changes: store.Changes) -> store.Changes:
        """Add what is not saved yet to `changes`, which the caller must save."""
        touched = bool(self._events)
        for run in self._runs.values():
            if not run.status:  # just born, and still on the agenda
                continue
            row, was, payloads = store.changeable(run), self._stored.get(run.id), self._payloads.pop(run.id, {})
            if was is None:
                changes.born.append({column: run.__dict__[column] for column in store.COLUMNS} | row | payloads)
            elif row != was or payloads:
                changes.changed.append({"id": run.id} | row | payloads)
                changes.guards.append({"was_status": was["status"], "was_attempt": was["attempt"]})
                touched = True
            self._stored[run.id] = row
        if touched:
            changes.streams.append({"id": self.stream_id, "namespace": self.namespace, "last_seq": self.last_seq})
            changes.events += self._events
            self._events = []
        return changes

    def committed(self) -> None:
        # Not sooner: a value from a transaction that is rolled back may turn out differently next time.
        recall.keep(self._learned)
        self.mail.post()
        for observer in observers.of_commits:
            observer(self.happened)

    def adopt(self, runs: list[Run]) -> None:
        for run in runs:
            if run.id not in self._runs:
                self._runs[run.id] = run
                self._stored[run.id] = store.changeable(run)
