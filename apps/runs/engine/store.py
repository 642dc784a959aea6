"""The engine's hot SQL. Any number of steps, in any number of trees, is three statements: lock, load and save."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import to_json

from apps.core.prepared import execute as execute
from apps.runs.models import Run
from ctxmesh import jsontext
from ctxmesh.jsontext import Json

Row = dict[str, Any]

PAYLOADS = ("input", "output", "output_schema", "memory")
COLUMNS = tuple(field.attname for field in Run._meta.concrete_fields if field.attname not in PAYLOADS)
_DOCUMENTS = ("error", "action", "waiting_for", "state", "brief")
_CHANGEABLE = (
    *_DOCUMENTS,
    *("agent", "handoff_to_id", "status", "attempt", "worker_id", "lost_leases", "due_at", "expires_at", "deadline"),
    *("children", "open_children", "spawns", "delegations", "input_tokens", "output_tokens", "span_pending"),
    *("approver", "started_at", "finished_at"),
)

# Payloads to load with a run, each as SQL. One that gives NULL stays deferred.
_WHOLE = {column: f"coalesce({column}, 'null')" for column in PAYLOADS}
_DISPLAYED = {column: _WHOLE[column] for column in ("input", "output")}
_NEEDED_TO_START = {
    column: f"CASE WHEN status <> 'queued' OR octet_length({column}) > 8192 THEN NULL ELSE {_WHOLE[column]} END"
    for column in ("input", "output_schema")
}

_LOCK = """
    SELECT id, namespace, last_seq, (SELECT revision FROM registry_namespace WHERE name = namespace)
    FROM runs_stream WHERE id = {stream} FOR NO KEY UPDATE {skip}
"""
# The planner cannot see how many rows the JSON holds. Without `ids` it may walk a whole index to join them.
_SAVE = f"""
    WITH streams AS (
        INSERT INTO runs_stream (id, namespace, last_seq)
        SELECT id, namespace, last_seq FROM json_populate_recordset(NULL::runs_stream, %(streams)s)
        ON CONFLICT (id) DO UPDATE SET last_seq = excluded.last_seq
    ), born AS (
        INSERT INTO runs_run SELECT * FROM json_populate_recordset(NULL::runs_run, %(born)s)
    ), events AS (
        INSERT INTO runs_event SELECT * FROM json_populate_recordset(NULL::runs_event, %(events)s)
    )
    UPDATE runs_run run
    SET {", ".join(f"{column} = new.{column}" for column in _CHANGEABLE)},
        output = coalesce(new.output, run.output), memory = coalesce(new.memory, run.memory)
    FROM ROWS FROM (
        json_populate_recordset(NULL::runs_run, %(changed)s),
        json_to_recordset(%(guards)s) AS (was_status text, was_attempt int)
    ) new
    WHERE run.id = ANY(%(ids)s::uuid[]) AND run.id = new.id
    AND run.status = new.was_status AND run.attempt = new.was_attempt
"""


class StreamRow(NamedTuple):
    id: UUID
    namespace: str
    last_seq: int
    catalog_revision: str | None


@dataclass
class Changes:
    streams: list[Row] = field(default_factory=list)
    born: list[Row] = field(default_factory=list)
    events: list[Row] = field(default_factory=list)
    changed: list[Row] = field(default_factory=list)
    guards: list[Row] = field(default_factory=list)
    """For each changed run, the `was_status` and `was_attempt` that it must still have."""


class StaleWrite(Exception):
    """A run was not in the status and attempt that it was loaded with. The transaction is rolled back."""


def catalog_revision(namespace: str) -> str | None:
    row = execute("SELECT revision FROM registry_namespace WHERE name = %s", [namespace]).fetchone()
    return row[0] if row else None


def lock_stream(stream_id: UUID) -> StreamRow | None:
    row = execute(_LOCK.format(stream="%s", skip=""), [stream_id]).fetchone()
    return StreamRow(*row) if row else None


def lock_streams_of(run_ids: Sequence[UUID], skip_locked: bool) -> list[StreamRow]:
    streams = "ANY(ARRAY(SELECT stream_id FROM runs_run WHERE id = ANY(%s::uuid[])))"
    rows = execute(_LOCK.format(stream=streams, skip="SKIP LOCKED" if skip_locked else ""), [_array(run_ids)])
    return [StreamRow(*row) for row in rows.fetchall()]


def load_with_ancestors(run_ids: Sequence[UUID]) -> list[Run]:
    lineages = "SELECT unnest(lineage || id) FROM runs_run WHERE id = ANY(%s::uuid[])"
    return _runs(f"id = ANY(ARRAY({lineages}))", _array(run_ids), _NEEDED_TO_START)


def load_open_children(parent_id: UUID) -> list[Run]:
    return _runs("parent_id = %s AND status IN ('queued', 'running', 'waiting', 'requires_action')", parent_id)


def load_for_display(run_id: UUID) -> Run | None:
    return next(iter(_runs("id = %s", run_id, _DISPLAYED)), None)


def load_payload(run_id: UUID, column: str) -> str:
    [(text,)] = execute(f"SELECT {column} FROM runs_run WHERE id = %s", [run_id])
    return text or "null"


def changeable(run: Run) -> Row:
    """The columns that a transition may change, as they are stored."""
    row = {column: run.__dict__[column] for column in _CHANGEABLE}
    for column in _DOCUMENTS:
        if row[column] is not None:
            row[column] = as_text(row[column])
    return row


def as_text(value: Json) -> str:
    return jsontext.dumps(value).decode()


def save(changes: Changes) -> None:
    """Write runs together with their events."""
    if changes.streams:
        rows = {name: to_json(rows).decode() for name, rows in vars(changes).items()}
        saved = execute(_SAVE, {**rows, "ids": _array([row["id"] for row in changes.changed])})
        if saved.rowcount != len(changes.changed):
            raise StaleWrite("a run was changed without the lock of its stream")


def _array(ids: Sequence[UUID]) -> str:
    return f"{{{','.join(each.hex for each in ids)}}}"


def _runs(where: str, param: Any, payloads: Mapping[str, str] = {}) -> list[Run]:
    rows = execute(f"SELECT {', '.join([*COLUMNS, *payloads.values()])} FROM runs_run WHERE {where}", [param])
    runs = []
    for row in rows.fetchall():
        columns = dict(zip((*COLUMNS, *payloads), row, strict=True))
        for name in (*_DOCUMENTS, *payloads):
            if columns[name] is not None:
                columns[name] = json.loads(columns[name])
            elif name in payloads:
                del columns[name]
        runs.append(Run.of(columns))
    return runs
