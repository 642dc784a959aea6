"""This module registers the executor of conversation turns with the engine."""

from django.apps import AppConfig


class ConversationsConfig(AppConfig):
    name = "apps.conversations"

    def ready(self) -> None:
        from apps.conversations import services
        from apps.conversations.models import Conversation
        from apps.runs.runtime import engine, hooks
        from ctxmesh.engine.conversations.state import EXECUTOR

        engine.env.executors[EXECUTOR] = services.executor
        hooks.pruned_with_stream.append((Conversation, "id"))
