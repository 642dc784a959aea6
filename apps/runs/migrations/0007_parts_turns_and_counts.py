import django.db.models.functions.datetime
from django.db import migrations, models

import apps.core.fields
import apps.runs.payloads


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_renames"),
    ]

    operations = [
        migrations.CreateModel(
            name="PayloadPart",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="A digest of its stream and its text.", primary_key=True, serialize=False
                    ),
                ),
                ("stream_id", models.UUIDField(db_index=True)),
                ("text", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="TurnEntry",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("run_id", models.UUIDField()),
                ("seq", models.IntegerField()),
                ("at", models.DateTimeField()),
                ("data", apps.core.fields.JSONText()),
            ],
        ),
        migrations.CreateModel(
            name="UnfinishedCount",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "namespace", "backend", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("namespace", models.CharField(max_length=63)),
                (
                    "backend",
                    models.IntegerField(help_text="The session's process id, or 0 for shares that have been merged."),
                ),
                ("count", models.BigIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="pin",
            name="used_at",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="When a run last started with it, to within an hour.",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="pin_id",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="referenced_bytes",
            field=models.IntegerField(db_default=0, help_text="The size of those that are stored as parts."),
        ),
        migrations.AddField(
            model_name="run",
            name="version",
            field=models.SmallIntegerField(db_default=1, help_text="Of the format of its state and its context."),
        ),
        migrations.AlterField(
            model_name="run",
            name="context",
            field=apps.core.fields.JSONText(help_text="What it was told when it was made."),
        ),
        migrations.AlterField(
            model_name="run",
            name="input",
            field=apps.runs.payloads.PayloadText(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="output",
            field=apps.runs.payloads.PayloadText(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="output_schema",
            field=apps.runs.payloads.PayloadText(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="reused",
            field=apps.runs.payloads.PayloadText(
                help_text="For a fork: the outputs that it took over, by step.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("pin_id__isnull", False)), fields=["pin_id"], name="run_of_pin"),
        ),
    ]
