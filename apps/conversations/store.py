"""This module implements the engine's `ConversationStore` on PostgreSQL."""

from dataclasses import fields
from itertools import accumulate
from uuid import UUID

from apps.conversations import models
from apps.runs.models import Run
from ctxmesh import jsontext
from ctxmesh.engine.conversations.state import EXECUTOR, Conversation, Message

_COLUMNS = [each.name for each in fields(Conversation) if each.name != "new_messages"]
_CHANGEABLE = ("active_agent", "active_member", "current_run_id", "length")


class PostgresConversations:
    def load(self, conversation_id: UUID) -> Conversation:
        return Conversation(*models.Conversation.objects.values_list(*_COLUMNS).get(id=conversation_id))

    def load_messages(self, conversation_id: UUID, first: int, end: int, max_bytes: int) -> list[Message]:
        recent = models.Message.objects.filter(conversation_id=conversation_id, position__gte=first, position__lt=end)
        sizes = recent.order_by("-position").values_list("size", flat=True)
        count = sum(total <= max_bytes for total in accumulate(sizes))
        rows = recent.order_by("-position").values_list(*Message._fields)[:count]
        return [Message(*row) for row in rows][::-1]

    def held_runs(self, conversation_id: UUID, limit: int | None) -> list[UUID]:
        turns = Run.objects.filter(conversation_id=str(conversation_id), stream_id=conversation_id, executor=EXECUTOR)
        return list(turns.filter(agent=None, finished_at=None).order_by("ordinal").values_list("id", flat=True)[:limit])

    def save(self, conversation: Conversation) -> None:
        row = models.Conversation(**{column: getattr(conversation, column) for column in _COLUMNS})
        models.Conversation.objects.bulk_create(
            [row], update_conflicts=True, unique_fields=["id"], update_fields=_CHANGEABLE
        )
        models.Message.objects.bulk_create(
            models.Message(conversation=row, size=len(jsontext.dumps(message.content)), **message._asdict())
            for message in conversation.new_messages
        )
