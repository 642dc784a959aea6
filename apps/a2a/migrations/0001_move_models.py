"""Models change apps. Their tables stay as they are."""

import django.db.models.deletion
from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_waiting_for")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="RemoteTask",
                    fields=[
                        ("call_key", models.TextField(primary_key=True, serialize=False)),
                        ("run_id", models.UUIDField()),
                        ("task_id", apps.core.fields.JSONText()),
                        (
                            "state",
                            models.TextField(
                                choices=[("open", "Open"), ("asking", "Asking"), ("ended", "Ended")], default="open"
                            ),
                        ),
                        (
                            "context_id",
                            models.UUIDField(
                                db_index=True, help_text="Set for the turns of a conversation.", null=True
                            ),
                        ),
                        (
                            "question",
                            models.TextField(
                                default="", help_text="A digest of the question that it asks, or was answering."
                            ),
                        ),
                        ("created_at", models.DateTimeField()),
                        (
                            "release_at",
                            models.DateTimeField(
                                db_index=True, help_text="When to cancel it, if its run has ended by then."
                            ),
                        ),
                        ("tries", models.IntegerField(default=0)),
                    ],
                    options={
                        "db_table": "runs_remotetask",
                    },
                ),
                migrations.CreateModel(
                    name="ServedTask",
                    fields=[
                        ("id", models.UUIDField(primary_key=True, serialize=False)),
                        ("stream_id", models.UUIDField(db_index=True)),
                        (
                            "target",
                            models.TextField(help_text="`<namespace>/teams/<name>` or `<namespace>/workflows/<name>`."),
                        ),
                        ("context_id", models.TextField()),
                        (
                            "run",
                            models.ForeignKey(
                                db_constraint=False,
                                db_index=False,
                                help_text="Moved on past handoffs when read.",
                                on_delete=django.db.models.deletion.DO_NOTHING,
                                related_name="+",
                                to="runs.run",
                            ),
                        ),
                    ],
                    options={
                        "db_table": "runs_servedtask",
                        "indexes": [models.Index(fields=["target", "context_id", "id"], name="servedtask_in_context")],
                    },
                ),
            ]
        )
    ]
