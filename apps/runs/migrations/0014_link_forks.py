"""A stored run learns of the forks that were made of it, so that a bulk retry does not redo what one has done."""

import json
from typing import Any

from django.db import migrations

FORKS_BY_SOURCE = """
    SELECT substring(context FROM '"forked_from": ?"([^"]+)"') AS source, array_agg(id::text ORDER BY created_at)
    FROM runs_run WHERE parent_id IS NULL AND context LIKE '%"forked_from":%' GROUP BY source
"""
MAX_LINKS = 100


def link_forks(registry: Any, schema_editor: Any) -> None:
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(FORKS_BY_SOURCE)
        for source, forks in cursor.fetchall():
            cursor.execute("SELECT context FROM runs_run WHERE id = %s", [source])
            for (context,) in cursor.fetchall():  # none, if it has been pruned
                linked = json.dumps(json.loads(context) | {"forks": forks[-MAX_LINKS:]}, separators=(",", ":"))
                cursor.execute("UPDATE runs_run SET context = %s WHERE id = %s", [linked, source])


class Migration(migrations.Migration):
    dependencies = [("runs", "0013_worker_session")]

    operations = [migrations.RunPython(link_forks, migrations.RunPython.noop)]
