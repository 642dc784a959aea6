"""This model stores the messages that could not be delivered."""

from django.db import models

from apps.core.fields import JSONText


class DeadLetter(models.Model):
    """An asynchronous message whose deliveries have all failed. Until then, a message is the run that delivers it."""

    id = models.UUIDField(primary_key=True, help_text="The message's id.")
    namespace = models.CharField(max_length=63)
    registry = models.CharField(max_length=63, help_text="The name of the AgentRegistry.")
    sender = models.CharField(max_length=63)
    receiver = models.CharField(max_length=63)
    user_id = models.IntegerField()
    stream_id = models.UUIDField(db_index=True)
    run_id = models.UUIDField(help_text="Its last delivery.")
    deliveries = models.IntegerField()
    envelope = JSONText()
    payload = JSONText(null=True)
    error = JSONText()
    created_at = models.DateTimeField()

    class Meta:
        db_table = "runs_deadletter"
        indexes = [models.Index(name="deadletter_queue", fields=["namespace", "registry", "created_at", "id"])]

    def __str__(self) -> str:
        return f"{self.sender} to {self.receiver} {self.id}"
