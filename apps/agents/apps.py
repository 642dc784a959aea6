"""This module plugs in the making of calls, the ending of MCP sessions, and the revisions that runs keep."""

from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import calls, endings, revisions
        from apps.core.periodic import PeriodicTask
        from apps.registry import revisions as history
        from apps.runs.runtime import hooks

        hooks.perform = calls.perform
        hooks.periodic_tasks.append(PeriodicTask(calls.load_http_driver, None))
        hooks.observers.append(endings.observe)
        history.agents_in_use = revisions.in_use
