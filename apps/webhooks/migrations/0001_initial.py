from django.db import migrations, models

import apps.core.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="WebhookDelivery",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        help_text="It starts with the time of its event.", primary_key=True, serialize=False
                    ),
                ),
                ("namespace", models.CharField(max_length=63)),
                ("registry", models.CharField(max_length=63)),
                (
                    "receiver",
                    models.UUIDField(help_text="A digest of the namespace, the registry and the webhook's URL."),
                ),
                ("type", models.TextField()),
                ("stream_id", models.UUIDField(db_index=True)),
                ("run_id", models.UUIDField()),
                (
                    "run",
                    apps.core.fields.JSONText(
                        help_text="The run as it was at the event, without its input and its output.", null=True
                    ),
                ),
                ("created_at", models.DateTimeField()),
                (
                    "status",
                    models.TextField(
                        choices=[("pending", "Pending"), ("delivered", "Delivered"), ("abandoned", "Abandoned")],
                        default="pending",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(help_text="Its next attempt, or the end of the lease on this one.", null=True),
                ),
                ("attempts", models.IntegerField(default=0)),
                ("error", models.TextField(help_text="Of its last attempt that failed.", null=True)),
                ("failed_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name_plural": "webhook deliveries",
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)), fields=["receiver", "due_at"], name="webhook_due"
                    ),
                    models.Index(fields=["receiver", "id"], name="webhook_newest"),
                    models.Index(
                        condition=models.Q(("failed_at__isnull", False)),
                        fields=["receiver", "failed_at"],
                        name="webhook_failed",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("due_at__isnull", False), ("run__isnull", False), ("status", "pending")),
                            models.Q(
                                ("due_at", None), ("run__isnull", True), ("status__in", ["abandoned", "delivered"])
                            ),
                            _connector="OR",
                        ),
                        name="webhook_due_while_pending",
                    )
                ],
            },
        ),
    ]
