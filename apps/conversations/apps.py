"""This module registers the executor of conversation turns with the engine."""

from django.apps import AppConfig


class ConversationsConfig(AppConfig):
    name = "apps.conversations"

    def ready(self) -> None:
        from apps.conversations import services
        from apps.conversations.models import Conversation, Message
        from apps.runs.runtime import engine, hooks
        from ctxmesh.engine.conversations.state import EXECUTOR

        engine.env.executors[EXECUTOR] = services.executor
        hooks.erased_with_run.append((Message, "conversation_id"))
        hooks.pruned_with_stream.append((Conversation, "id"))
