"""From format 1 to format 2 of a run's stored state.

A run names its pin in a column, an agent's turns are a log of their own, and some keys have plainer names. A run that
has ended keeps its format, unless it delivered a message: nothing else that changes is read of it again.
"""

import json
from typing import Any

from django.db import migrations

BATCH = 500

# Format 1 gave one id to specs that now differ, such as `approval: {}` and `approval: {by: owner}`. With a prefix, no
# new run can take an old pin for its own.
PIN_PREFIX = "1-"
RENAME_PINS = f"UPDATE workflows_pin SET id = '{PIN_PREFIX}' || id"
NAME_PINS = f"""
    UPDATE runs_run SET pin_id = '{PIN_PREFIX}' || substring(context FROM '"pin":"([0-9a-f]+)"') WHERE kind = 'workflow'
"""
COUNT_UNFINISHED = """
    INSERT INTO runs_unfinishedcount (namespace, backend, count)
    SELECT namespace, 0, count(*) FROM runs_run WHERE finished_at IS NULL GROUP BY namespace
"""
_LOAD = "SELECT id, context, state, status, due_at, agent, sender_id FROM runs_run WHERE id = ANY(%s)"
_SAVE = """
    UPDATE runs_run SET version = 2, context = %s, state = %s, pin_id = coalesce(%s, pin_id),
    waiting_for = coalesce(waiting_for, %s) WHERE id = %s
"""


def rewrite_runs(registry: Any, schema_editor: Any) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("SELECT id FROM runs_run WHERE finished_at IS NULL OR sender_id IS NOT NULL")
        ids = [run_id for (run_id,) in cursor.fetchall()]
        for start in range(0, len(ids), BATCH):
            cursor.execute(_LOAD, [ids[start : start + BATCH]])
            columns = [column.name for column in cursor.description]
            runs = [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
            cursor.executemany(_SAVE, [_rewrite(cursor, run) for run in runs])


def _rewrite(cursor: Any, run: dict[str, Any]) -> list[Any]:
    """Return the parameters of `_SAVE` for one run."""
    context, state = json.loads(run["context"]), json.loads(run["state"])
    context.pop("pin", None)
    for old, new in (("seating", "member"), ("speaker", "speaker")):
        if seating := context.pop(old, None):
            context[new] = {"team": seating["team"], "name": seating["seat"]}
    if headers := context.pop("postmark", None):
        context |= {"message_id": headers["messageId"], "message_headers": headers}
    if state.pop("owes", False):
        state["unpaid_revisit"] = True
    state.pop("handle", None)
    if state.pop("remembers", False):
        state["entries"] = _log_turns(cursor, run["id"])
        state["turn_entry"] = state["entries"] - 1
    plan = state.pop("pin", None)
    wait = _wait(run, context, state) if run["status"] == "queued" else None
    waiting_for = wait and json.dumps({"reason": wait[0], "message": wait[1]})
    return [json.dumps(context), json.dumps(state), plan and PIN_PREFIX + plan, waiting_for, run["id"]]


def _log_turns(cursor: Any, run_id: Any) -> int:
    """Move an agent's turns to the log, where a turn may hold the progress of its calls, and return their number."""
    cursor.execute("SELECT reused FROM runs_run WHERE id = %s", [run_id])
    turns = json.loads(cursor.fetchone()[0])
    cursor.executemany(
        "INSERT INTO runs_turnentry (run_id, seq, at, data) VALUES (%s, %s, now(), %s)",
        [(run_id, seq, json.dumps(turn)) for seq, turn in enumerate(turns)],
    )
    cursor.execute("UPDATE runs_run SET reused = NULL WHERE id = %s", [run_id])
    return len(turns)


def _wait(run: dict[str, Any], context: Any, state: Any) -> tuple[str, str] | None:
    """Return the reason and the message for which a queued run waits, unless it only waits for a worker."""
    if run["due_at"] is None and run["agent"] is None:
        return "turn", "An earlier message is still being answered."
    if run["due_at"] is None:
        return "max_concurrency", f"{run['agent']} is at its maxConcurrency."
    if state.get("busy"):
        return "agent_busy", f"{run['agent']} is to be called again later."
    if context.get("retry") and "turn" not in state:
        return "retry", "The last delivery of its message failed." if run["sender_id"] else "The last attempt failed."
    return None


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_parts_turns_and_counts")]

    operations = [
        migrations.RunSQL(RENAME_PINS),
        migrations.RunSQL(NAME_PINS),
        migrations.RunPython(rewrite_runs),
        migrations.RunSQL(COUNT_UNFINISHED),
    ]
