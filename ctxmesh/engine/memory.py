"""The stores that need no server, for tests and simulations. They are for one thread, and lose all with the process."""

import json
import marshal
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from datetime import datetime
from itertools import accumulate
from operator import attrgetter
from uuid import UUID

from ctxmesh import jsontext
from ctxmesh.engine.conversations.state import EXECUTOR, Conversation, Message
from ctxmesh.engine.runs import Event, PayloadName, Run
from ctxmesh.engine.store import Changes, StaleWrite, Stream, TurnEntry
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog

_fields = attrgetter(*(each.name for each in fields(Run)))
_columns = attrgetter(*(each.name for each in fields(Run) if each.name not in ("payloads", "stored")))


class MemoryStore:
    """A `Store` in dictionaries. Documents go in and out as JSON, so it forgives no more than a database."""

    errors: tuple[type[Exception], ...] = ()

    def __init__(self) -> None:
        self.catalogs: dict[str, Catalog] = {}
        self.agent_revisions: dict[tuple[str, str, int], Json] = {}
        """Specs, by namespace, name and revision."""
        self.streams: dict[UUID, Stream] = {}
        self.runs: dict[UUID, Run] = {}
        """By id, oldest first, without their payloads."""
        self.events: dict[UUID, list[Event]] = defaultdict(list)
        """By stream."""
        self._children: dict[UUID | None, list[UUID]] = defaultdict(list)
        self._payloads: dict[tuple[UUID, PayloadName], bytes] = {}
        self._turn_entries: dict[UUID, dict[int, tuple[datetime, bytes]]] = defaultdict(dict)
        self._pins: dict[str, bytes] = {}
        self._values: dict[UUID, bytes] = {}
        self._after_commit: list[Callable[[], None]] = []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """There is nothing to roll back: the engine saves last, and `save` checks before it writes."""
        callbacks = self._after_commit = []
        yield
        while callbacks:
            callbacks.pop(0)()

    def after_commit(self, callback: Callable[[], None]) -> None:
        self._after_commit.append(callback)

    def lock_stream(self, stream_id: UUID) -> Stream | None:
        return _copy_stream(self.streams[stream_id]) if stream_id in self.streams else None

    def lock_streams_of(self, run_ids: Sequence[UUID], wait: bool) -> list[Stream]:
        stream_ids = dict.fromkeys(self.runs[each].stream_id for each in run_ids if each in self.runs)
        return [_copy_stream(self.streams[each]) for each in stream_ids]

    def lock_limit(self, name: str, wait: bool) -> bool:
        return True

    def catalog(self, namespace: str, revision: str | None) -> Catalog:
        return self.catalogs.get(namespace) or Catalog(namespace)

    def load_runs(self, run_ids: Sequence[UUID]) -> list[Run]:
        found = [self.runs[each] for each in run_ids if each in self.runs]
        return [_copy(self.runs[each]) for each in dict.fromkeys(id for run in found for id in (*run.lineage, run.id))]

    def load_open_children(self, parent_id: UUID) -> list[Run]:
        return [_copy(run) for run in map(self.runs.__getitem__, self._children[parent_id]) if not run.is_final]

    def load_payload(self, run_id: UUID, name: PayloadName) -> Json:
        return json.loads(self._payloads.get((run_id, name), b"null"))

    def load_outputs(self, parent_id: UUID, first: int, end: int) -> dict[int, Json]:
        children = map(self.runs.__getitem__, self._children[parent_id][first:end])
        return {run.item or 0: self.load_payload(run.id, "output") for run in children if run.status == "succeeded"}

    def load_unsuccessful(self, parent_id: UUID, first: int, end: int) -> list[Run]:
        return [_copy(run) for run in map(self.runs.__getitem__, self._children[parent_id][first:end]) if run.error]

    def load_value(self, value_id: UUID) -> Json:
        return json.loads(self._values[value_id])

    def first_awaiting(self, top: Run, signal: str, now: datetime) -> UUID | None:
        waiting = (run for run in self.runs.values() if run.awaited_signal == signal)
        in_time = (run for run in waiting if run.due_at is None or run.due_at > now)
        return next((run.id for run in in_time if top.id in (*run.lineage, run.id)), None)

    def load_turn_entries(self, run_id: UUID, first: int) -> list[Json]:
        return [json.loads(text) for seq, (_, text) in self._turn_entries[run_id].items() if seq >= first]

    def turn_log(self, run_id: UUID) -> list[TurnEntry]:
        return [TurnEntry(run_id, seq, at, json.loads(text)) for seq, (at, text) in self._turn_entries[run_id].items()]

    def load_events(self, run: Run, type: str, own_only: bool) -> list[Event]:
        of_tree = [each for each in self.events[run.stream_id] if each.type == type and each.root_id == run.root_id]
        return [each for each in of_tree if each.run_id == run.id or not own_only]

    def load_pin(self, pin_id: str) -> Json:
        return json.loads(self._pins[pin_id])

    def load_agent(self, namespace: str, name: str, revision: int) -> Json:
        return self.agent_revisions.get((namespace, name, revision))

    def count_unfinished(self, namespaces: Sequence[str]) -> int:
        return sum(run.namespace in namespaces and not run.is_final for run in self.runs.values())

    def count_running(self, namespace: str, agent: str) -> int:
        return sum(run.status == Status.RUNNING for run in self._of_agent(namespace, agent))

    def oldest_parked(self, namespace: str, agent: str, limit: int) -> dict[UUID, datetime]:
        parked = sorted((run for run in self._of_agent(namespace, agent) if run.is_parked), key=lambda r: r.created_at)
        return {run.id: run.created_at for run in parked[:limit]}

    def unpark(self, namespace: str, agent: str, max_concurrency: int, now: datetime) -> int:
        woken = self.oldest_parked(namespace, agent, max(0, max_concurrency - self.count_running(namespace, agent)))
        for run_id in woken:
            self.runs[run_id].due_at = now
        return len(woken)

    def save(self, changes: Changes) -> None:
        if any(run.stored != _guard(self.runs[run.id]) for run in changes.loaded):
            raise StaleWrite("A run was changed without the lock of its stream.")
        self.streams |= {stream.id: _copy_stream(stream) for stream in changes.streams}
        for run in changes.created:
            self._children[run.parent_id].append(run.id)
            self._payloads |= {(run.id, name): jsontext.dumps(value) for name, value in run.payloads.items()}
        changed = [run for run in changes.loaded if _columns(run) != _columns(self.runs[run.id])]
        for run in (*changes.created, *changed):
            self.runs[run.id] = _copy(run, jsontext.round_trip)
            if "output" in run.payloads:
                self._payloads[run.id, "output"] = jsontext.dumps(run.payloads["output"])
        stored = jsontext.round_trip([each.data for each in changes.events])
        for event, data in zip(changes.events, stored, strict=True):
            self.events[event.stream_id].append(replace(event, data=data))
        for entry in changes.turn_entries:
            self._turn_entries[entry.run_id][entry.seq] = entry.at, jsontext.dumps(entry.data)
        for run_id, seq in changes.dropped_turn_entries:
            del self._turn_entries[run_id][seq]
        self._values |= {value_id: jsontext.dumps(value.data) for value_id, value in changes.values.items()}
        self._pins |= {pin.id: jsontext.dumps(pin.written) for pin in changes.pins if pin.id not in self._pins}

    def _of_agent(self, namespace: str, agent: str) -> Iterator[Run]:
        return (run for run in self.runs.values() if (run.namespace, run.agent) == (namespace, agent))


class MemoryConversations:
    """A `ConversationStore` beside a `MemoryStore`."""

    def __init__(self, store: MemoryStore) -> None:
        self._store = store
        self._conversations: dict[UUID, Conversation] = {}
        self.messages: dict[UUID, list[Message]] = defaultdict(list)

    def load(self, conversation_id: UUID) -> Conversation:
        return replace(self._conversations[conversation_id], new_messages=[])

    def load_messages(self, conversation_id: UUID, first: int, end: int, max_bytes: int) -> list[Message]:
        recent = self.messages[conversation_id][max(0, first) : end]
        sizes = accumulate(len(jsontext.dumps(each.content)) for each in reversed(recent))
        return recent[len(recent) - sum(size <= max_bytes for size in sizes) :]

    def held_runs(self, conversation_id: UUID, limit: int | None) -> list[UUID]:
        turns = (
            run for run in self._store.runs.values() if (run.stream_id, run.executor) == (conversation_id, EXECUTOR)
        )
        return [run.id for run in turns if run.agent is None and not run.is_final][:limit]

    def save(self, conversation: Conversation) -> None:
        self._store.streams.setdefault(conversation.id, Stream(conversation.id, conversation.namespace))
        self._conversations[conversation.id] = replace(conversation, new_messages=[])
        new = (each._replace(content=jsontext.round_trip(each.content)) for each in conversation.new_messages)
        self.messages[conversation.id] += new


def _copy_stream(stream: Stream) -> Stream:
    return Stream(**vars(stream))


def _guard(run: Run) -> tuple[str, int]:
    return run.status, run.attempt


def _cloned(value: Json) -> Json:
    """Copy what has been through JSON already, which is several times quicker."""
    return marshal.loads(marshal.dumps(value))


def _copy(run: Run, copy: Callable[[Json], Json] = _cloned) -> Run:
    new = Run(*_fields(run))  # `replace` would take a third of a step's time
    documents = copy([run.context, run.state, run.error, run.action, run.waiting_for])
    new.context, new.state, new.error, new.action, new.waiting_for = documents
    new.payloads, new.stored = {}, _guard(run)
    return new
