"""Models change apps. Their tables stay as they are."""

from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_waiting_for"),
        ("workflows", "0001_initial"),
        ("mesh", "0001_move_models"),
        ("a2a", "0001_move_models"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="Pin",
                    fields=[
                        ("id", models.TextField(help_text="A digest of the specs.", primary_key=True, serialize=False)),
                        (
                            "specs",
                            apps.core.fields.JSONText(
                                help_text="By name. A spec that was given inline has the empty name."
                            ),
                        ),
                    ],
                    options={
                        "db_table": "workflows_pin",
                    },
                ),
                migrations.DeleteModel(
                    name="DeadLetter",
                ),
                migrations.DeleteModel(
                    name="RemoteTask",
                ),
                migrations.DeleteModel(
                    name="ServedTask",
                ),
            ]
        )
    ]
