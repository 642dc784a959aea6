"""The engine's hot SQL. A step is three prepared statements: lock, load and save."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from uuid import UUID

import psycopg
from django.db import connection

from apps.runs.models import Run
from ctxmesh import jsontext
from ctxmesh.jsontext import Json

Row = dict[str, Any]

PAYLOADS = ("input", "output", "output_schema", "memory")
COLUMNS = tuple(field.attname for field in Run._meta.concrete_fields if field.attname not in PAYLOADS)
_DOCUMENTS = ("error", "action", "state", "brief")
_CHANGEABLE = (
    *_DOCUMENTS,
    *("agent", "handoff_to_id", "status", "attempt", "worker_id", "lost_leases", "due_at", "expires_at", "deadline"),
    *("children", "open_children", "spawns", "delegations", "input_tokens", "output_tokens", "span_pending"),
    *("approver", "started_at", "finished_at"),
)

_RUNS = f"SELECT {', '.join(COLUMNS)} FROM runs_run"
_LOCK = """
    SELECT id, namespace, last_seq, (SELECT revision FROM registry_namespace WHERE name = namespace)
    FROM runs_stream WHERE id = {stream} FOR NO KEY UPDATE {skip}
"""
_SAVE = f"""
    WITH stream AS (
        INSERT INTO runs_stream (id, namespace, last_seq) VALUES (%(stream)s, %(namespace)s, %(last_seq)s)
        ON CONFLICT (id) DO UPDATE SET last_seq = excluded.last_seq
    ), born AS (
        INSERT INTO runs_run SELECT * FROM json_populate_recordset(NULL::runs_run, %(born)s)
    ), events AS (
        INSERT INTO runs_event SELECT * FROM json_populate_recordset(NULL::runs_event, %(events)s)
    )
    UPDATE runs_run run
    SET {", ".join(f"{column} = new.{column}" for column in _CHANGEABLE)},
        output = coalesce(new.output, run.output), memory = coalesce(new.memory, run.memory)
    FROM json_array_elements(%(changed)s) change, json_populate_record(NULL::runs_run, change) new
    WHERE run.id = new.id AND run.status = change->>'was_status' AND run.attempt = (change->>'was_attempt')::int
"""

_encode = json.JSONEncoder(default=str, ensure_ascii=False, check_circular=False).encode


class StreamRow(NamedTuple):
    id: UUID
    namespace: str
    last_seq: int
    catalog_revision: str | None


class StaleWrite(Exception):
    """A run was not in the status and attempt that it was loaded with. The transaction is rolled back."""


def lock_stream(stream_id: UUID) -> StreamRow | None:
    row = execute(_LOCK.format(stream="%s", skip=""), [stream_id]).fetchone()
    return StreamRow(*row) if row else None


def lock_stream_of(run_id: UUID, skip_locked: bool) -> StreamRow | None:
    stream = "(SELECT stream_id FROM runs_run WHERE id = %s)"
    row = execute(_LOCK.format(stream=stream, skip="SKIP LOCKED" if skip_locked else ""), [run_id]).fetchone()
    return StreamRow(*row) if row else None


def load_with_ancestors(run_id: UUID) -> list[Run]:
    return _runs("id = ANY((SELECT lineage || id FROM runs_run WHERE id = %s)::uuid[])", run_id)


def load_open_children(parent_id: UUID) -> list[Run]:
    return _runs("parent_id = %s AND status IN ('queued', 'running', 'waiting', 'requires_action')", parent_id)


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


def save(stream: StreamRow, born: list[Row], changed: list[Row], events: list[Row]) -> None:
    """Write runs together with their events. Each change is guarded by `was_status` and `was_attempt`."""
    rows = {"born": _encode(born), "changed": _encode(changed), "events": _encode(events)}
    saved = execute(_SAVE, {"stream": stream.id, "namespace": stream.namespace, "last_seq": stream.last_seq, **rows})
    if saved.rowcount != len(changed):
        raise StaleWrite(f"a run of stream {stream.id} was changed without its lock")


def execute(sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> psycopg.Cursor[tuple[Any, ...]]:
    """Run a prepared statement on Django's connection, inside Django's transaction."""
    connection.ensure_connection()
    with connection.wrap_database_errors:
        return psycopg.Cursor(connection.connection).execute(sql, params, prepare=True)


def _runs(where: str, *params: Any) -> list[Run]:
    runs = [Run.from_db("default", COLUMNS, row) for row in execute(f"{_RUNS} WHERE {where}", params).fetchall()]
    for run in runs:
        for column in _DOCUMENTS:
            if (text := run.__dict__[column]) is not None:
                run.__dict__[column] = json.loads(text)
    return runs
