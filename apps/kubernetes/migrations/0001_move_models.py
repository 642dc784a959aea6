"""Models change apps. Their tables stay as they are."""

import django.contrib.postgres.fields
from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0004_mirror_cluster")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.CreateModel(
                    name="MirrorLedger",
                    fields=[
                        ("namespace", models.CharField(max_length=63, primary_key=True, serialize=False)),
                        ("receipts", apps.core.fields.JSONText(default=list)),
                        (
                            "uids",
                            django.contrib.postgres.fields.ArrayField(
                                base_field=models.TextField(),
                                db_default=[],
                                default=list,
                                help_text="What it may prune unasked.",
                                size=None,
                            ),
                        ),
                    ],
                    options={
                        "db_table": "registry_mirrorledger",
                    },
                ),
                migrations.CreateModel(
                    name="MirrorCluster",
                    fields=[
                        ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                        ("uid", models.TextField(help_text="That of its namespace kube-system.")),
                    ],
                    options={
                        "db_table": "registry_mirrorcluster",
                        "constraints": [
                            models.CheckConstraint(condition=models.Q(("id", True)), name="registry_one_cluster")
                        ],
                    },
                ),
            ]
        )
    ]
