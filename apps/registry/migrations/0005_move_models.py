"""Models change apps. Their tables stay as they are."""

import uuid

import django.utils.timezone
from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0004_mirror_cluster"),
        ("workflows", "0001_initial"),
        ("accounts", "0001_move_models"),
        ("kubernetes", "0001_move_models"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="Workflow",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("namespace", models.CharField(db_collation="C", max_length=63)),
                        ("name", models.CharField(db_collation="C", max_length=63)),
                        ("labels", apps.core.fields.JSONText(default=dict)),
                        ("annotations", apps.core.fields.JSONText(default=dict)),
                        ("spec", apps.core.fields.JSONText(help_text="As its author wrote it, without defaults.")),
                        (
                            "generation",
                            models.PositiveIntegerField(
                                default=1, help_text="Goes up each time that the spec changes."
                            ),
                        ),
                        ("status", apps.core.fields.JSONText(default=dict)),
                        ("uid", models.UUIDField(default=uuid.uuid4, editable=False)),
                        (
                            "origin",
                            models.CharField(
                                choices=[("api", "API"), ("kubernetes", "Kubernetes")], default="api", max_length=16
                            ),
                        ),
                        (
                            "sync",
                            apps.core.fields.JSONText(default=dict, help_text="The Kubernetes mirror's own notes."),
                        ),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                    ],
                    options={
                        "db_table": "workflows_workflow",
                    },
                ),
                migrations.DeleteModel(
                    name="AuditEntry",
                ),
                migrations.DeleteModel(
                    name="MirrorCluster",
                ),
                migrations.DeleteModel(
                    name="MirrorLedger",
                ),
                migrations.RemoveField(
                    model_name="rolebinding",
                    name="user",
                ),
                migrations.DeleteModel(
                    name="SigningKey",
                ),
                migrations.RemoveField(
                    model_name="token",
                    name="user",
                ),
                migrations.AddConstraint(
                    model_name="workflow",
                    constraint=models.UniqueConstraint(fields=("namespace", "name"), name="workflows_workflow_name"),
                ),
                migrations.DeleteModel(
                    name="RoleBinding",
                ),
                migrations.DeleteModel(
                    name="Token",
                ),
            ]
        )
    ]
