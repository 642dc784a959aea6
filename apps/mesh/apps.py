"""This module registers the executor of message deliveries with the engine."""

from django.apps import AppConfig


class MeshConfig(AppConfig):
    name = "apps.mesh"

    def ready(self) -> None:
        from apps.mesh import deliveries
        from apps.mesh.models import DeadLetter
        from apps.runs.runtime import engine, hooks

        engine.env.executors[deliveries.EXECUTOR] = deliveries.DeliveryExecutor()
        hooks.erased_with_run.append((DeadLetter, "stream_id"))
        hooks.keep_stream.append(DeadLetter.objects.all())
