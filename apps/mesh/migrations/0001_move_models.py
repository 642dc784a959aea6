"""Models change apps. Their tables stay as they are."""

from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_waiting_for")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="DeadLetter",
                    fields=[
                        ("id", models.UUIDField(help_text="The message's id.", primary_key=True, serialize=False)),
                        ("namespace", models.CharField(max_length=63)),
                        ("registry", models.CharField(help_text="The name of the AgentRegistry.", max_length=63)),
                        ("sender", models.CharField(max_length=63)),
                        ("receiver", models.CharField(max_length=63)),
                        ("user_id", models.IntegerField()),
                        ("stream_id", models.UUIDField(db_index=True)),
                        ("run_id", models.UUIDField(help_text="Its last delivery.")),
                        ("deliveries", models.IntegerField()),
                        ("envelope", apps.core.fields.JSONText()),
                        ("payload", apps.core.fields.JSONText(null=True)),
                        ("error", apps.core.fields.JSONText()),
                        ("created_at", models.DateTimeField()),
                    ],
                    options={
                        "db_table": "runs_deadletter",
                        "indexes": [
                            models.Index(fields=["namespace", "registry", "created_at", "id"], name="deadletter_queue")
                        ],
                    },
                ),
            ]
        )
    ]
