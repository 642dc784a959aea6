"""These models store conversations. One is changed only under the lock of its stream, whose id it shares."""

from django.db import models
from django.utils import timezone

from apps.core.fields import JSONText


class Conversation(models.Model):
    id = models.UUIDField(primary_key=True)
    namespace = models.CharField(max_length=63)
    user_id = models.IntegerField()
    username = models.TextField()
    scopes = JSONText(default=list, help_text="Its owner's, when it was opened.")
    team = models.TextField(null=True)
    active_agent = models.TextField()
    active_member = models.TextField(help_text="The active agent's name in the team.")
    current_run_id = models.UUIDField(null=True, help_text="The run that is answering.")
    length = models.IntegerField(default=0, help_text="How many messages it has.")
    labels = JSONText(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(name="conversation_newest", fields=["namespace", "created_at", "id"]),
            models.Index(name="conversation_of_user", fields=["user_id", "created_at", "id"]),
        ]

    def __str__(self) -> str:
        return str(self.id)


class Message(models.Model):
    """One message of a transcript.

    A user's message is added when its turn starts, so each stands right before its answer.
    """

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="messages", db_index=False)
    position = models.IntegerField()
    role = models.TextField(choices=[("user", "user"), ("assistant", "assistant")])
    agent = models.TextField(null=True)
    content = JSONText(null=True)
    size = models.IntegerField(help_text="Of its content, in bytes.")
    run_id = models.UUIDField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["conversation", "position"], name="message_position")]

    def __str__(self) -> str:
        return f"{self.role} #{self.position}"
