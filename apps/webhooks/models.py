"""This model is the outbox of webhooks, and the record of how their deliveries went."""

from django.db import models
from django.db.models import Q

from apps.core.fields import JSONText


class WebhookDelivery(models.Model):
    """One event on its way to one receiver."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        ABANDONED = "abandoned"

    id = models.UUIDField(primary_key=True, help_text="It starts with the time of its event.")
    namespace = models.CharField(max_length=63)
    registry = models.CharField(max_length=63)
    receiver = models.UUIDField(help_text="A digest of the namespace, the registry and the webhook's URL.")
    type = models.TextField()
    stream_id = models.UUIDField(db_index=True)
    run_id = models.UUIDField()
    run = JSONText(null=True, help_text="The run as it was at the event, without its input and its output.")
    created_at = models.DateTimeField()

    status = models.TextField(choices=Status, default=Status.PENDING)
    due_at = models.DateTimeField(null=True, help_text="Its next attempt, or the end of the lease on this one.")
    attempts = models.IntegerField(default=0)
    error = models.TextField(null=True, help_text="Of its last attempt that failed.")
    failed_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "webhook deliveries"
        constraints = [
            models.CheckConstraint(
                name="webhook_due_while_pending",
                condition=Q(status="pending", due_at__isnull=False, run__isnull=False)
                | Q(status__in=["abandoned", "delivered"], due_at=None, run__isnull=True),
            )
        ]
        indexes = [
            models.Index(name="webhook_due", fields=["receiver", "due_at"], condition=Q(due_at__isnull=False)),
            models.Index(name="webhook_newest", fields=["receiver", "id"]),
            models.Index(name="webhook_failed", fields=["receiver", "failed_at"], condition=Q(failed_at__isnull=False)),
        ]

    def __str__(self) -> str:
        return f"{self.type} {self.id}"
