"""Resources get a history. Each that is stored begins with one revision, by whoever last applied it."""

from typing import Any

import django.utils.timezone
from django.db import migrations, models

import apps.core.fields

KINDS = ("AgentDeployment", "AgentRegistry", "AgentTeam", "GuardrailPolicy", "ModelRoute", "Tenant", "Workflow")


def add_first_revisions(state: Any, schema_editor: Any) -> None:
    revision = state.get_model("registry", "Revision")
    applies = state.get_model("accounts", "AuditEntry").objects.filter(action="apply")
    latest = applies.order_by("namespace", "target", "-id").distinct("namespace", "target")
    authors = {
        (namespace, target): who for namespace, target, who in latest.values_list("namespace", "target", "username")
    }

    def first(kind: str, row: Any) -> Any:
        metadata = {
            key: value for key in ("name", "namespace", "labels", "annotations") if (value := getattr(row, key))
        }
        return revision(
            namespace=row.namespace,
            name=row.name,
            kind=kind,
            number=1,
            at=row.updated_at,
            username=authors.get((row.namespace, f"{kind}/{row.name}"), ""),
            origin=row.origin,
            change="created",
            manifest={"apiVersion": "agents.ctxmesh.ai/v1beta1", "kind": kind, "metadata": metadata, "spec": row.spec},
        )

    for kind in KINDS:
        rows = state.get_model("registry", kind).objects.all()
        revision.objects.bulk_create((first(kind, row) for row in rows), batch_size=200)


class Migration(migrations.Migration):
    dependencies = [("registry", "0005_move_models")]

    operations = [
        *(
            migrations.AddField(
                model_name=kind.lower(),
                name="revision",
                field=models.PositiveIntegerField(db_default=1, help_text="The number of its latest `Revision`."),
            )
            for kind in KINDS
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "namespace",
                        "name",
                        "kind",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("namespace", models.CharField(db_collation="C", max_length=63)),
                ("name", models.CharField(db_collation="C", max_length=63)),
                ("kind", models.CharField(max_length=32)),
                ("number", models.PositiveIntegerField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "username",
                    models.CharField(blank=True, help_text="Empty for the server's own work.", max_length=150),
                ),
                ("origin", models.CharField(choices=[("api", "API"), ("kubernetes", "Kubernetes")], max_length=16)),
                (
                    "change",
                    models.CharField(
                        choices=[("created", "Created"), ("configured", "Configured"), ("deleted", "Deleted")],
                        max_length=16,
                    ),
                ),
                (
                    "changed_fields",
                    apps.core.fields.JSONText(
                        default=list, help_text="The first few places where it differs from the one before."
                    ),
                ),
                (
                    "restores",
                    models.PositiveIntegerField(
                        help_text="For a rollback: the revision that it went back to.", null=True
                    ),
                ),
                ("manifest", apps.core.fields.JSONText(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("change", "deleted")), fields=["at"], name="revision_deletion")
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("change", "deleted"), ("manifest__isnull", True)),
                            models.Q(models.Q(("change", "deleted"), _negated=True), ("manifest__isnull", False)),
                            _connector="OR",
                        ),
                        name="revision_has_manifest_unless_deleted",
                    )
                ],
            },
        ),
        migrations.RunPython(add_first_revisions, migrations.RunPython.noop),
    ]
