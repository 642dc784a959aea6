"""The SQL of the engine's store and of the worker. Any number of steps is three statements: lock, load and save.

Each statement names its columns, so that a newer version can add one while this one runs.
"""

from collections.abc import Iterable
from dataclasses import fields
from uuid import UUID

from ctxmesh.engine.runs import VERSION, Run

RUN_COLUMNS = tuple(each.name for each in fields(Run) if each.name not in ("payloads", "stored"))
PAYLOAD_COLUMNS = ("input", "output", "output_schema", "reused")
DOCUMENT_COLUMNS = ("context", "state", "error", "action", "waiting_for")
CHANGEABLE_COLUMNS = (
    *DOCUMENT_COLUMNS,
    *("agent", "pin_id", "handoff_to_id", "status", "approver", "attempt", "worker_id", "lost_leases", "due_at"),
    *("expires_at", "deadline", "children", "open_children", "spawns", "delegations", "input_tokens", "output_tokens"),
    *(
        "cached_input_tokens",
        "cost_usd",
        "awaited_signal",
        "agent_revision",
        "span_pending",
        "started_at",
        "finished_at",
    ),
)

_RUN = ", ".join(RUN_COLUMNS)
_INSERTED = ", ".join([*RUN_COLUMNS, *PAYLOAD_COLUMNS, "referenced_bytes"])
_EVENT = "stream_id, seq, root_id, run_id, type, at, data"
_OF_AGENT = "namespace = %(namespace)s AND agent = %(agent)s"
_PARKED = "status = 'queued' AND due_at IS NULL AND agent IS NOT NULL"
_READABLE = f"version <= {VERSION}"

# Locking

_LOCK = """
    SELECT id, namespace, last_seq, hops, (SELECT revision FROM registry_namespace WHERE name = namespace)
    FROM runs_stream WHERE id = {} FOR NO KEY UPDATE
"""
LOCK_STREAM = _LOCK.format("%s")
LOCK_STREAMS_OF_RUNS = _LOCK.format("ANY(ARRAY(SELECT stream_id FROM runs_run WHERE id = ANY(%s::uuid[])))")
LOCK_FREE_STREAMS_OF_RUNS = f"{LOCK_STREAMS_OF_RUNS} SKIP LOCKED"
LOCK_LIMIT = "SELECT true FROM pg_advisory_xact_lock(hashtextextended(%s, 0))"
TRY_TO_LOCK_LIMIT = "SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))"

# Loading

# A run that is about to start, or to be taken over, brings what it needs for that, if it is small.
_IS_LOST = "worker_id <> ALL(ARRAY(SELECT id FROM runs_worker WHERE lease_ends_at > now()))"
_IS_STARTING = f"status = 'queued' OR (status = 'running' AND {_IS_LOST})"
_IF_STARTING = (
    f"CASE WHEN ({_IS_STARTING}) AND coalesce(octet_length({{0}}), 0) <= 8192 THEN coalesce({{0}}, 'null') END"
)
_LOAD = f"SELECT {_RUN}, {_IF_STARTING.format('input')}, {_IF_STARTING.format('output_schema')} FROM runs_run"
RUNS_WITH_ANCESTORS = f"""
    {_LOAD} WHERE id = ANY(ARRAY(SELECT unnest(lineage || id) FROM runs_run WHERE id = ANY(%s::uuid[])))
"""
OPEN_CHILDREN = f"{_LOAD} WHERE parent_id = %s AND status IN ('queued', 'running', 'waiting', 'requires_action')"
UNSUCCESSFUL_CHILDREN = f"""
    {_LOAD} WHERE parent_id = %s AND position >= %s AND position < %s AND error IS NOT NULL ORDER BY position
"""
FIRST_AWAITING = """
    SELECT id FROM runs_run WHERE root_id = %(root)s AND awaited_signal = %(signal)s
    AND %(top)s = ANY(lineage || id) AND (due_at IS NULL OR due_at > %(now)s) ORDER BY ordinal LIMIT 1
"""
RUN_FOR_DISPLAY = f"SELECT {_RUN}, input, output FROM runs_run WHERE id = %s"
PAYLOAD = {column: f"SELECT {column} FROM runs_run WHERE id = %s" for column in PAYLOAD_COLUMNS}
OUTPUTS = """
    SELECT item, output FROM runs_run
    WHERE parent_id = %s AND position >= %s AND position < %s AND status = 'succeeded'
"""
TURN_ENTRIES = "SELECT data FROM runs_turnentry WHERE run_id = %s AND seq >= %s ORDER BY seq"
EVENTS = f"""
    SELECT {_EVENT} FROM runs_event WHERE stream_id = %(stream)s AND root_id = %(root)s AND type = %(type)s
    AND run_id = coalesce(%(run)s, run_id) ORDER BY seq
"""
PIN = "SELECT specs FROM workflows_pin WHERE id = %s"
AGENT_REVISION = """
    SELECT manifest FROM registry_revision
    WHERE namespace = %s AND name = %s AND kind = 'AgentDeployment' AND number = %s AND manifest IS NOT NULL
"""
PARTS = "SELECT id, text FROM runs_payloadpart WHERE id = ANY(%s::uuid[])"
STORED_PARTS = "SELECT id FROM runs_payloadpart WHERE id = ANY(%s::uuid[])"

# Saving

# The planner cannot see how many rows the JSON holds. Without `ids` it may walk a whole index to join them.
SAVE = f"""
    WITH streams AS (
        INSERT INTO runs_stream (id, namespace, last_seq, hops)
        SELECT id, namespace, last_seq, hops FROM json_populate_recordset(NULL::runs_stream, %(streams)s)
        ON CONFLICT (id) DO UPDATE SET last_seq = excluded.last_seq, hops = excluded.hops
    ), created AS (
        INSERT INTO runs_run ({_INSERTED}) SELECT {_INSERTED} FROM json_populate_recordset(NULL::runs_run, %(created)s)
    ), events AS (
        INSERT INTO runs_event ({_EVENT}) SELECT {_EVENT} FROM json_populate_recordset(NULL::runs_event, %(events)s)
    ), turn_entries AS (
        INSERT INTO runs_turnentry (run_id, seq, at, data)
        SELECT run_id, seq, at, data FROM json_populate_recordset(NULL::runs_turnentry, %(turn_entries)s)
    ), unfinished AS (
        INSERT INTO runs_unfinishedcount AS shard (namespace, backend, count)
        SELECT key, pg_backend_pid(), value::bigint FROM json_each_text(%(unfinished)s)
        ON CONFLICT (namespace, backend) DO UPDATE SET count = shard.count + excluded.count
    )
    UPDATE runs_run run
    SET {", ".join(f"{column} = new.{column}" for column in CHANGEABLE_COLUMNS)},
        output = coalesce(new.output, run.output), referenced_bytes = run.referenced_bytes + new.referenced_bytes
    FROM ROWS FROM (
        json_populate_recordset(NULL::runs_run, %(changed)s),
        json_to_recordset(%(guards)s) AS (was_status text, was_attempt int)
    ) new
    WHERE run.id = ANY(%(ids)s::uuid[]) AND run.id = new.id
    AND run.status = new.was_status AND run.attempt = new.was_attempt
"""
SAVE_PART = "INSERT INTO runs_payloadpart (id, stream_id, text) VALUES (%s, %s, %s)"
SAVE_TERMS = """
    INSERT INTO runs_runterm (run_id, term, created_at)
    SELECT run_id, term, created_at FROM json_populate_recordset(NULL::runs_runterm, %s)
"""
HOLD_PIN = "SELECT FROM workflows_pin WHERE id = %s FOR KEY SHARE"
DROP_TURN_ENTRY = "DELETE FROM runs_turnentry WHERE run_id = %s AND seq = %s"
SAVE_PIN = """
    INSERT INTO workflows_pin (id, specs, used_at) VALUES (%s, %s, now()) ON CONFLICT (id) DO UPDATE SET used_at = now()
"""

# Limits that span streams

COUNT_UNFINISHED = "SELECT coalesce(sum(count), 0)::bigint FROM runs_unfinishedcount WHERE namespace = ANY(%s)"
MERGE_UNFINISHED_COUNTS = """
    WITH merged AS (
        DELETE FROM runs_unfinishedcount WHERE (namespace, backend) IN (
            SELECT namespace, backend FROM runs_unfinishedcount WHERE backend <> 0 FOR UPDATE SKIP LOCKED
        ) RETURNING namespace, count
    )
    INSERT INTO runs_unfinishedcount AS shard (namespace, backend, count)
    SELECT namespace, 0, sum(count) FROM merged GROUP BY namespace ORDER BY namespace
    ON CONFLICT (namespace, backend) DO UPDATE SET count = shard.count + excluded.count
"""
COUNT_RUNNING = f"SELECT count(*) FROM runs_run WHERE {_OF_AGENT} AND status = 'running' AND finished_at IS NULL"
OLDEST_PARKED = f"SELECT id, created_at FROM runs_run WHERE {_OF_AGENT} AND {_PARKED} ORDER BY created_at LIMIT %(cap)s"
UNPARK = f"""
    UPDATE runs_run SET due_at = %(now)s WHERE id = ANY(ARRAY(
        SELECT id FROM runs_run WHERE {_OF_AGENT} AND {_PARKED} ORDER BY created_at
        LIMIT greatest(0, %(cap)s - ({COUNT_RUNNING})) FOR NO KEY UPDATE SKIP LOCKED
    ))
"""
AGENTS_WITH_PARKED_RUNS = f"SELECT DISTINCT namespace, agent FROM runs_run WHERE {_PARKED}"

# What is due, and what is lost

OLDEST_DUE = f"""
    SELECT id, parent_id, due_at FROM runs_run WHERE namespace = %s AND due_at <= %s AND {_READABLE}
    ORDER BY due_at LIMIT %s
"""
POSTPONE = "UPDATE runs_run SET due_at = %(until)s WHERE id = %(id)s AND due_at <= %(now)s"
WAITS_OF_RUNS = "SELECT id, namespace, parent_id, due_at, deadline FROM runs_run WHERE id = ANY(%s::uuid[])"
NAMESPACES_WITH_DUE_RUNS = """
    SELECT name FROM registry_namespace, LATERAL (
        SELECT FROM runs_run WHERE namespace = name AND due_at <= now() ORDER BY due_at LIMIT 1
    ) due
"""
OVERDUE_RUNS = f"SELECT id FROM runs_run WHERE deadline <= now() AND {_READABLE} ORDER BY deadline LIMIT %s"
HEARTBEAT = """
    WITH beat AS (
        INSERT INTO runs_worker (id, name, slots, lease_ends_at, backend_pid)
        VALUES (%(id)s, %(name)s, %(slots)s, now() + make_interval(secs => %(lease)s), %(backend_pid)s)
        ON CONFLICT (id) DO UPDATE
        SET slots = excluded.slots, lease_ends_at = excluded.lease_ends_at, backend_pid = excluded.backend_pid
    )
    SELECT id, attempt FROM runs_run WHERE worker_id = %(id)s
"""
SHORTEN_LEASES_OF_DISCONNECTED = """
    UPDATE runs_worker SET lease_ends_at = least(lease_ends_at, now() + make_interval(secs => %s)), backend_pid = NULL
    WHERE backend_pid NOT IN (SELECT pid FROM pg_stat_activity)
"""
LOST_LEASES = f"""
    SELECT id, attempt, namespace FROM runs_run WHERE worker_id IS NOT NULL AND {_READABLE} AND {_IS_LOST} LIMIT %s
"""
RETIRE_LOST_WORKERS = """
    WITH forgotten AS (DELETE FROM runs_worker WHERE lease_ends_at < now() - interval '1 day' RETURNING id), lost AS (
        UPDATE runs_worker SET slots = 0
        WHERE slots > 0 AND lease_ends_at < now() AND lease_ends_at >= now() - interval '1 day' RETURNING id
    )
    TABLE forgotten UNION ALL TABLE lost
"""


def uuid_array(ids: Iterable[UUID]) -> str:
    """Write ids as PostgreSQL does, which is several times quicker than psycopg's adapter for lists."""
    return f"{{{','.join(each.hex for each in ids)}}}"
