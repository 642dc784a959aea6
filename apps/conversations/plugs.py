"""What this app adds to the apps below it."""

from apps.conversations import turns
from apps.conversations.executor import TurnExecutor
from apps.runs.engine import executors

executors.register(turns.EXECUTOR, TurnExecutor())
