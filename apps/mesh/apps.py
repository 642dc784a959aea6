"""This module registers the executor of message deliveries with the engine."""

from django.apps import AppConfig
from django.conf import settings


class MeshConfig(AppConfig):
    name = "apps.mesh"

    def ready(self) -> None:
        from apps.mesh import deadletters
        from apps.mesh.models import DeadLetter
        from apps.runs.runtime import engine, hooks
        from ctxmesh.engine.mesh import deliveries

        engine.env.executors[deliveries.EXECUTOR] = deliveries.DeliveryExecutor(
            settings.REDELIVERY_SECONDS, deadletters.keep
        )
        hooks.erased_with_run.append((DeadLetter, "stream_id"))
        hooks.keep_stream.append(DeadLetter.objects.all())
