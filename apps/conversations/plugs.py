"""What this app adds to the apps below it."""

from apps.conversations import turns
from apps.conversations.executor import TurnExecutor
from apps.conversations.models import Conversation
from apps.runs.engine import executors
from apps.runs.worker import retention

executors.register(turns.EXECUTOR, TurnExecutor())

retention.register(lambda streams: Conversation.objects.filter(id__in=streams).delete())
