"""This module registers the A2A driver, and the periodic task that cancels remote tasks."""

from django.apps import AppConfig


class A2AConfig(AppConfig):
    name = "apps.a2a"

    def ready(self) -> None:
        from apps.a2a.client import releasing
        from apps.a2a.models import ServedTask
        from apps.agents import calls
        from apps.core.periodic import PeriodicTask
        from apps.runs.runtime import hooks

        calls.drivers["a2a"] = "apps.a2a.client.driver.invoke"
        hooks.periodic_tasks.append(PeriodicTask(releasing.release_remote_tasks, seconds=1))
        hooks.erased_with_run.append((ServedTask, "stream_id"))
        hooks.pruned_with_stream.append((ServedTask, "stream_id"))
