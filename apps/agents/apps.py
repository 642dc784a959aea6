"""This module gives the engine the function that makes its calls, and the registry the revisions that runs keep."""

from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import calls, revisions
        from apps.registry import revisions as history
        from apps.runs.runtime import hooks

        hooks.perform = calls.perform
        history.agents_in_use = revisions.in_use
