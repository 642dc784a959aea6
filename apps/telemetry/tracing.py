"""What a worker does once an exporter is set. Nothing imports this module otherwise."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from celery import Task, current_task, signals
from django.db import DatabaseError, InterfaceError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import Span

from apps.core import connections
from apps.core.periodic import PeriodicTask
from apps.runs.models import Run
from apps.runs.runtime import hooks
from apps.runs.worker.pool import CoroutineTask
from apps.telemetry import export

EXPORT_SECONDS = 0.5


class _TaskTracerProvider(TracerProvider):
    """Celery signals a task once the pool has awaited it, so its span must be dated back to when it began."""

    def get_tracer(self, *args: Any, **kwargs: Any) -> Any:
        tracer = super().get_tracer(*args, **kwargs)

        def start_span(*args: Any, **kwargs: Any) -> Span:
            kwargs["start_time"] = current_task.request.get("began_ns") if current_task else None
            return tracer.start_span(*args, **kwargs)

        return SimpleNamespace(start_span=start_span)


@contextmanager
def traced_worker() -> Iterator[None]:
    """A task's span is a leaf right under its run's. Those that die with a worker therefore leave no orphan.

    For the same reason the provider is not made global, where other libraries would hang their spans on a task's.
    """
    own = {"service.name": "ctxmesh", "service.version": version("ctxmesh")}
    process = {"service.instance.id": f"{socket.gethostname()}:{os.getpid()}"}
    resource = Resource.create(own | process).merge(OTELResourceDetector().detect())
    provider = _TaskTracerProvider(ParentBased(ALWAYS_OFF, local_parent_sampled=ALWAYS_OFF), resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    signals.task_prerun.connect(_place_under_run)  # first, so that the instrumentation finds it
    CeleryInstrumentor().instrument(tracer_provider=provider, skip_dep_check=True)

    exporter = export.Exporter(OTLPSpanExporter(), resource)
    hooks.periodic_tasks.append(PeriodicTask(exporter.export_spans, EXPORT_SECONDS))
    hooks.periodic_tasks.append(PeriodicTask(export.give_up_on_old_spans, seconds=60))
    try:
        yield
    finally:
        provider.shutdown()
        with suppress(DatabaseError, InterfaceError):
            exporter.export_spans()


def _place_under_run(task: "Task[..., Any]", args: list[str], **_: Any) -> None:
    """A message carries ids only, and the sweeper may have sent it, so its context comes from its run."""
    if not isinstance(task, CoroutineTask):
        return
    run_id = UUID(args[1])  # the arguments of each of these begin with a namespace and a run
    traceparent = None
    with suppress(Run.DoesNotExist, DatabaseError, InterfaceError), connections.borrowed():
        traceparent = Run.objects.only("trace_id", "context").get(id=run_id).traceparent
    task.request.update(traceparent=traceparent)
