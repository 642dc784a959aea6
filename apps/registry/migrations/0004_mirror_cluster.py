import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0003_mirror_ledger"),
    ]

    operations = [
        migrations.AddField(
            model_name="mirrorledger",
            name="uids",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(),
                db_default=[],
                default=list,
                help_text="What it may prune unasked.",
                size=None,
            ),
        ),
        migrations.CreateModel(
            name="MirrorCluster",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("uid", models.TextField(help_text="That of its namespace kube-system.")),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", True)), name="registry_one_cluster")],
            },
        ),
    ]
