"""From format 1 to format 2 of a run's stored state.

A run names its pin in a column, an agent's turns are a log of their own, and some keys have plainer names. A run that
has ended keeps its format, unless it delivered a message: nothing else that changes is read of it again.
"""

import json
from typing import Any

from django.db import migrations

BATCH = 500

NAME_PINS = """
    UPDATE runs_run SET pin_id = substring(context FROM '"pin":"([0-9a-f]+)"') WHERE kind = 'workflow'
"""
COUNT_UNFINISHED = """
    INSERT INTO runs_unfinishedcount (namespace, backend, count)
    SELECT namespace, 0, count(*) FROM runs_run WHERE finished_at IS NULL GROUP BY namespace
"""


def rewrite_runs(registry: Any, schema_editor: Any) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute("SELECT id FROM runs_run WHERE finished_at IS NULL OR sender_id IS NOT NULL")
        ids = [run_id for (run_id,) in cursor.fetchall()]
        for start in range(0, len(ids), BATCH):
            cursor.execute(
                "SELECT id, context, state, status = 'queued' AND due_at IS NULL, agent "
                "FROM runs_run WHERE id = ANY(%s)",
                [ids[start : start + BATCH]],
            )
            for run_id, context, state, is_held, agent in cursor.fetchall():
                _rewrite(
                    cursor, run_id, json.loads(context), json.loads(state), _waiting_for(agent) if is_held else None
                )


def _rewrite(cursor: Any, run_id: Any, context: Any, state: Any, waiting_for: str | None) -> None:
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
        state["entries"] = _log_turns(cursor, run_id)
        state["turn_entry"] = state["entries"] - 1
    plan = state.pop("pin", None)
    cursor.execute(
        """
        UPDATE runs_run SET version = 2, context = %s, state = %s, pin_id = coalesce(%s, pin_id),
        waiting_for = coalesce(waiting_for, %s) WHERE id = %s
        """,
        [json.dumps(context), json.dumps(state), plan, waiting_for, run_id],
    )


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


def _waiting_for(agent: str | None) -> str:
    if agent is None:
        return json.dumps({"reason": "turn", "message": "An earlier message is still being answered."})
    return json.dumps({"reason": "max_concurrency", "message": f"{agent} is at its maxConcurrency."})


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_parts_turns_and_counts")]

    operations = [
        migrations.RunSQL(NAME_PINS),
        migrations.RunPython(rewrite_runs),
        migrations.RunSQL(COUNT_UNFINISHED),
    ]
