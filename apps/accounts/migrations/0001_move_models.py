"""Models change apps. Their tables stay as they are."""

import django.contrib.postgres.fields
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0004_mirror_cluster")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="SigningKey",
                    fields=[
                        ("kid", models.CharField(max_length=64, primary_key=True, serialize=False)),
                        ("salt", models.CharField(max_length=64)),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        ("signs_from", models.DateTimeField(default=django.utils.timezone.now)),
                        ("retired_at", models.DateTimeField(blank=True, null=True)),
                    ],
                    options={
                        "db_table": "registry_signingkey",
                    },
                ),
                migrations.CreateModel(
                    name="AuditEntry",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("at", models.DateTimeField(default=django.utils.timezone.now)),
                        (
                            "username",
                            models.CharField(
                                blank=True, help_text="Empty for a command run on the server.", max_length=150
                            ),
                        ),
                        ("action", models.CharField(max_length=32)),
                        ("namespace", models.CharField(blank=True, max_length=63)),
                        ("target", models.CharField(max_length=255)),
                        ("detail", apps.core.fields.JSONText(default=dict)),
                    ],
                    options={
                        "verbose_name_plural": "audit entries",
                        "db_table": "registry_auditentry",
                        "indexes": [models.Index(fields=["namespace", "-id"], name="registry_audit_by_namespace")],
                    },
                ),
                migrations.CreateModel(
                    name="Token",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("prefix", models.CharField(max_length=16, unique=True)),
                        ("digest", models.CharField(max_length=64, unique=True)),
                        (
                            "scopes",
                            django.contrib.postgres.fields.ArrayField(
                                base_field=models.TextField(), blank=True, default=list, size=None
                            ),
                        ),
                        ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                        ("revoked_at", models.DateTimeField(blank=True, null=True)),
                        (
                            "user",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="tokens",
                                to=settings.AUTH_USER_MODEL,
                            ),
                        ),
                    ],
                    options={
                        "db_table": "registry_token",
                    },
                ),
                migrations.CreateModel(
                    name="RoleBinding",
                    fields=[
                        (
                            "id",
                            models.BigAutoField(
                                auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                            ),
                        ),
                        ("namespace", models.CharField(db_index=True, max_length=63)),
                        (
                            "role",
                            models.CharField(
                                choices=[("runner", "Runner"), ("viewer", "Viewer"), ("editor", "Editor")],
                                max_length=16,
                            ),
                        ),
                        (
                            "user",
                            models.ForeignKey(
                                on_delete=django.db.models.deletion.CASCADE,
                                related_name="role_bindings",
                                to=settings.AUTH_USER_MODEL,
                            ),
                        ),
                    ],
                    options={
                        "db_table": "registry_rolebinding",
                        "constraints": [
                            models.UniqueConstraint(
                                fields=("user", "namespace"), name="registry_one_role_per_namespace"
                            ),
                            models.CheckConstraint(
                                condition=models.Q(("role__in", ["runner", "viewer", "editor"])),
                                name="registry_role_is_known",
                            ),
                        ],
                    },
                ),
            ]
        )
    ]
