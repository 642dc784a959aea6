"""The engine's `Store` on PostgreSQL, through Django's connection and inside Django's transactions."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from operator import attrgetter
from threading import Lock
from typing import Any
from uuid import UUID

from cachetools import TTLCache
from django.db import Error, connection, transaction
from pydantic_core import to_json

from apps.core.prepared import execute
from apps.registry import catalogs
from apps.runs import payloads, queries, terms
from apps.runs.queries import CHANGEABLE_COLUMNS, DOCUMENT_COLUMNS, RUN_COLUMNS, uuid_array
from ctxmesh import jsontext
from ctxmesh.engine.pins import INLINE, Pin
from ctxmesh.engine.runs import Event, PayloadName, Run
from ctxmesh.engine.store import Changes, StaleWrite, Stream
from ctxmesh.failures import FINAL, Status
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog

Row = dict[str, Any]

PIN_REFRESH_SECONDS = 3600
"""How often a process says that a pin is still in use. Pruning spares a pin that was, much longer ago than this."""

_changeable = attrgetter(*CHANGEABLE_COLUMNS)
_all_columns = attrgetter(*RUN_COLUMNS)


class PostgresStore:
    errors: tuple[type[Exception], ...] = (Error,)

    def __init__(self) -> None:
        self._saved_pins: TTLCache[str, bool] = TTLCache(10_000, PIN_REFRESH_SECONDS)
        self._pins_lock = Lock()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with _briefly(), transaction.atomic(savepoint=False):
            yield

    def after_commit(self, callback: Callable[[], None]) -> None:
        transaction.on_commit(callback)

    def lock_stream(self, stream_id: UUID) -> Stream | None:
        return next((Stream(*row) for row in execute(queries.LOCK_STREAM, [stream_id]).fetchall()), None)

    def lock_streams_of(self, run_ids: Sequence[UUID], wait: bool) -> list[Stream]:
        query = queries.LOCK_STREAMS_OF_RUNS if wait else queries.LOCK_FREE_STREAMS_OF_RUNS
        return [Stream(*row) for row in execute(query, [uuid_array(run_ids)]).fetchall()]

    def lock_limit(self, name: str, wait: bool) -> bool:
        return bool(_value(queries.LOCK_LIMIT if wait else queries.TRY_TO_LOCK_LIMIT, [name]))

    def catalog(self, namespace: str, revision: str | None) -> Catalog:
        return catalogs.current(namespace, revision)

    def load_runs(self, run_ids: Sequence[UUID]) -> list[Run]:
        return [_run(row) for row in execute(queries.RUNS_WITH_ANCESTORS, [uuid_array(run_ids)]).fetchall()]

    def load_open_children(self, parent_id: UUID) -> list[Run]:
        return [_run(row) for row in execute(queries.OPEN_CHILDREN, [parent_id]).fetchall()]

    def load_payload(self, run_id: UUID, name: PayloadName) -> Json:
        with _briefly():
            return payloads.load([_value(queries.PAYLOAD[name], [run_id])])[0]

    def load_outputs(self, parent_id: UUID, first: int, end: int) -> dict[int, Json]:
        with _briefly():
            texts = dict(execute(queries.OUTPUTS, [parent_id, first, end]).fetchall())
            return dict(zip(texts, payloads.load(list(texts.values())), strict=True))

    def load_unsuccessful(self, parent_id: UUID, first: int, end: int) -> list[Run]:
        with _briefly():
            return [_run(row) for row in execute(queries.UNSUCCESSFUL_CHILDREN, [parent_id, first, end]).fetchall()]

    def load_value(self, value_id: UUID) -> Json:
        with _briefly():
            return payloads.load_part(value_id)

    def first_awaiting(self, top: Run, signal: str, now: datetime) -> UUID | None:
        which = {"root": top.root_id, "top": top.id, "signal": signal, "now": now}
        return next((run_id for (run_id,) in execute(queries.FIRST_AWAITING, which).fetchall()), None)

    def load_turn_entries(self, run_id: UUID, first: int) -> list[Json]:
        return [json.loads(data) for (data,) in execute(queries.TURN_ENTRIES, [run_id, first]).fetchall()]

    def load_events(self, run: Run, type: str, own_only: bool) -> list[Event]:
        which = {"stream": run.stream_id, "root": run.root_id, "type": type, "run": run.id if own_only else None}
        rows = execute(queries.EVENTS, which).fetchall()
        return [Event(stream, seq, root, id, type, at, json.loads(data)) for stream, seq, root, id, _, at, data in rows]

    def load_pin(self, pin_id: str) -> Json:
        return json.loads(_value(queries.PIN, [pin_id]))

    def load_agent(self, namespace: str, name: str, revision: int) -> Json:
        found = execute(queries.AGENT_REVISION, [namespace, name, revision]).fetchone()
        return found and json.loads(found[0])["spec"]

    def count_unfinished(self, namespaces: Sequence[str]) -> int:
        return int(_value(queries.COUNT_UNFINISHED, [list(namespaces)]))

    def count_running(self, namespace: str, agent: str) -> int:
        return int(_value(queries.COUNT_RUNNING, {"namespace": namespace, "agent": agent}))

    def oldest_parked(self, namespace: str, agent: str, limit: int) -> dict[UUID, datetime]:
        return dict(execute(queries.OLDEST_PARKED, {"namespace": namespace, "agent": agent, "cap": limit}).fetchall())

    def unpark(self, namespace: str, agent: str, max_concurrency: int, now: datetime) -> int:
        params = {"namespace": namespace, "agent": agent, "cap": max_concurrency, "now": now}
        return execute(queries.UNPARK, params).rowcount

    def save(self, changes: Changes) -> None:
        writer, unfinished = payloads.Writer(), Counter[str]()
        created, changed, guards = [], [], []
        for run in changes.created:
            row = _as_stored(zip(RUN_COLUMNS, _all_columns(run), strict=True))
            created.append(row | _payload_columns(writer, run, run.payloads))
            unfinished[run.namespace] += not run.is_final
        for run in changes.loaded:
            row, before = _as_stored(zip(CHANGEABLE_COLUMNS, _changeable(run), strict=True)), run.stored
            if not row.items() <= before.items():
                has_succeeded = run.status == Status.SUCCEEDED != before["status"]
                names: list[PayloadName] = ["output"] if has_succeeded and "output" in run.payloads else []
                changed.append({"id": run.id} | row | _payload_columns(writer, run, names))
                guards.append({"was_status": before["status"], "was_attempt": before["attempt"]})
                unfinished[run.namespace] -= run.is_final and before["status"] not in FINAL
        if not (changes.streams or changed or changes.turn_entries):
            return
        for value_id, value in changes.values.items():
            writer.keep(value_id, *value)
        writer.save()
        self._save_pins(changes.pins)
        _save_terms(run for run in changes.created if run.parent_id is None)
        rows = {
            "streams": changes.streams,
            "created": created,
            "changed": changed,
            "guards": guards,
            "events": [_event_row(event) for event in changes.events],
            "turn_entries": [entry._asdict() | {"data": _text(entry.data)} for entry in changes.turn_entries],
            "unfinished": {namespace: count for namespace, count in unfinished.items() if count},
        }
        params = {name: to_json(value).decode() for name, value in rows.items()}
        if execute(queries.SAVE, {**params, "ids": uuid_array(row["id"] for row in changed)}).rowcount != len(changed):
            raise StaleWrite("A run was changed without the lock of its stream.")
        for dropped in changes.dropped_turn_entries:
            execute(queries.DROP_TURN_ENTRY, dropped)

    def _save_pins(self, pins: Sequence[Pin]) -> None:
        with self._pins_lock:
            saved = {pin.id for pin in pins if pin.id in self._saved_pins}
        # In one order, so that two transactions cannot deadlock.
        for pin_id, pin in sorted({pin.id: pin for pin in pins}.items()):
            # An inline spec is erased with its last run, so it may have gone since this process saved it.
            if pin_id in saved and (INLINE not in pin.specs or execute(queries.HOLD_PIN, [pin_id]).rowcount):
                continue
            execute(queries.SAVE_PIN, [pin_id, _text(pin.written)])
            transaction.on_commit(partial(self._note_saved, pin_id))

    def _note_saved(self, pin_id: str) -> None:
        with self._pins_lock:
            self._saved_pins[pin_id] = True


def parse_documents(row: Row) -> Row:
    """Return a run's row with the JSON text of its small documents parsed."""
    return row | {name: json.loads(row[name]) for name in DOCUMENT_COLUMNS if row[name] is not None}


@contextmanager
def _briefly() -> Iterator[None]:
    """Give the connection back at the end, unless a transaction needs it. What follows may be a long computation."""
    try:
        yield
    finally:
        if not connection.in_atomic_block:
            connection.close()


def _save_terms(roots: Iterable[Run]) -> None:
    rows = [
        {"run_id": root.id, "term": term, "created_at": root.created_at}
        for root in roots
        for term in terms.of_root(root.context)
    ]
    if rows:
        execute(queries.SAVE_TERMS, [to_json(rows).decode()])


def _value(query: str, params: Any) -> Any:
    [(value,)] = execute(query, params).fetchall()
    return value


def _run(values: Sequence[Any]) -> Run:
    row = dict(zip(RUN_COLUMNS, values, strict=False))
    run = Run(**parse_documents(row), stored=row)
    names: tuple[PayloadName, ...] = ("input", "output_schema")
    for name, text in zip(names, values[len(RUN_COLUMNS) :], strict=True):
        if text is not None and "\x01" not in text:
            run.payloads[name] = json.loads(text)
    return run


def _as_stored(columns: Iterable[tuple[str, Any]]) -> Row:
    row = dict(columns)
    for name in DOCUMENT_COLUMNS:
        if row[name] is not None:
            row[name] = _text(row[name])
    return row


def _payload_columns(writer: payloads.Writer, run: Run, names: Iterable[PayloadName]) -> Row:
    row: Row = {"referenced_bytes": 0}
    for name in names:
        if (value := run.payloads[name]) is not None:
            row[name], size = writer.column(run.stream_id, value)
            row["referenced_bytes"] += size
    return row


def _event_row(event: Event) -> Row:
    ids = {"stream_id": event.stream_id, "seq": event.seq, "root_id": event.root_id, "run_id": event.run_id}
    return {**ids, "type": event.type, "at": event.at, "data": _text(event.data)}


def _text(value: Json) -> str:
    return jsontext.dumps(value).decode()
