"""What telemetry asks the engine to tell it. With no exporter set, no tracer is loaded."""

from importlib import import_module

from django.conf import settings

from apps.runs.engine import observers
from apps.runs.telemetry import counts

observers.of_commits.append(counts.count)

if settings.TRACING:
    observers.of_roots.append(import_module("apps.runs.telemetry.sampling").decide)
