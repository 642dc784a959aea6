"""These models record the A2A tasks that the platform began elsewhere, and those that clients began here."""

from django.db import models

from apps.core.fields import JSONText
from apps.runs.models import Run


class RemoteTask(models.Model):
    """A task that one of our calls began on an A2A server. It outlives the run until the server has let go of it."""

    class State(models.TextChoices):
        OPEN = "open"
        ASKING = "asking"
        ENDED = "ended"

    call_key = models.TextField(primary_key=True)
    run_id = models.UUIDField()
    task_id = JSONText()
    state = models.TextField(choices=State, default=State.OPEN)
    context_id = models.UUIDField(null=True, db_index=True, help_text="Set for the turns of a conversation.")
    question = models.TextField(default="", help_text="A digest of the question that it asks, or was answering.")
    created_at = models.DateTimeField()
    release_at = models.DateTimeField(db_index=True, help_text="When to cancel it, if its run has ended by then.")
    tries = models.IntegerField(default=0)

    class Meta:
        db_table = "runs_remotetask"

    def __str__(self) -> str:
        return self.call_key


class ServedTask(models.Model):
    """A task that an A2A client began here. Its id is its first run's."""

    id = models.UUIDField(primary_key=True)
    run = models.ForeignKey(
        Run, models.DO_NOTHING, "+", db_constraint=False, db_index=False, help_text="Moved on past handoffs when read."
    )
    stream_id = models.UUIDField(db_index=True)
    target = models.TextField(help_text="`<namespace>/teams/<name>` or `<namespace>/workflows/<name>`.")
    context_id = models.TextField()

    class Meta:
        db_table = "runs_servedtask"
        indexes = [models.Index(name="servedtask_in_context", fields=["target", "context_id", "id"])]

    def __str__(self) -> str:
        return str(self.id)
