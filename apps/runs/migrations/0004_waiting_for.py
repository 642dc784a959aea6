import json
from datetime import UTC, datetime
from typing import Any

from django.db import migrations, models

import apps.core.fields

# A run that is waiting keeps its rule, and its question now says so. The object is extended as text, because it may
# hold a NUL, which `jsonb` refuses.
KEEP_RULES = """
    UPDATE runs_run SET approver = 'owner', action = '{"by":"owner",' || substr(action, 2)
    WHERE status = 'requires_action' AND approver IS NULL
"""


def bound_gated_items(registry: Any, schema_editor: Any) -> None:
    """Give each item that waits for approval the deadline of its map or loop."""
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT item.id, parent.state FROM runs_run item JOIN runs_run parent ON parent.id = item.parent_id
            WHERE item.status = 'requires_action' AND item.item IS NOT NULL AND item.started_at IS NULL
            """
        )
        for run_id, state in cursor.fetchall():
            if deadline := json.loads(state).get("deadline"):
                cursor.execute(
                    "UPDATE runs_run SET expires_at = %(at)s, deadline = least(deadline, %(at)s) WHERE id = %(id)s",
                    {"at": datetime.fromtimestamp(deadline + 0.001, UTC), "id": run_id},
                )


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_a2a_tasks"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="waiting_for",
            field=apps.core.fields.JSONText(
                help_text="What holds it up, unless that is a worker, a person or its sub-runs.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="approver",
            field=models.TextField(help_text="Who may decide that: `owner`, `any_editor` or `editor`.", null=True),
        ),
        migrations.RunSQL(KEEP_RULES),
        migrations.RunPython(bound_gated_items),
    ]
