from importlib import import_module

from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "apps.runs"

    def ready(self) -> None:
        for package in ("", ".a2a", ".hosted", ".mesh", ".telemetry"):
            import_module(f"apps.runs{package}.plugs")
