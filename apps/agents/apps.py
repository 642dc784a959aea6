"""This module gives the engine the function that makes its calls."""

from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import calls
        from apps.runs.runtime import hooks

        hooks.perform = calls.perform
