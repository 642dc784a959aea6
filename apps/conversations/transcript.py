"""Adding to a conversation's messages, and the part of them that an agent is shown."""

from itertools import accumulate

from django.conf import settings

from apps.conversations.models import Conversation, Message
from apps.runs.models import Run
from ctxmesh import jsontext, limits
from ctxmesh.jsontext import Json


def append(conversation: Conversation, run: Run, role: str, content: Json) -> None:
    """The caller saves the conversation."""
    Message.objects.create(
        conversation=conversation,
        position=conversation.length,
        role=role,
        agent=run.agent if role == "assistant" else None,
        content=content,
        size=len(jsontext.dumps(content)),
        run_id=run.id,
    )
    conversation.length += 1


def history(run: Run) -> list[Json]:
    """The latest messages before the run's own, as many as fit both the setting and the limit of a payload."""
    end = run.brief["turn"]
    recent = Message.objects.filter(
        conversation_id=run.stream_id, position__lt=end, position__gte=end - settings.HISTORY_MESSAGES
    )
    sizes = recent.order_by("-position").values_list("size", flat=True)
    count = sum(total <= limits.PAYLOAD_BYTES for total in accumulate(sizes))
    return [as_history(each) for each in recent.filter(position__gte=end - count).order_by("position")]


def as_history(message: Message) -> Json:
    return {"role": message.role, **({"agent": message.agent} if message.agent else {}), "content": message.content}
