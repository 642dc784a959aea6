from importlib import import_module

from django.apps import AppConfig


class RegistryConfig(AppConfig):
    name = "apps.registry"

    def ready(self) -> None:
        import_module("apps.kubernetes.tasks")
