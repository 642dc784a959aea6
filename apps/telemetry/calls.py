"""Watching one call to an agent or a tool."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from apps.telemetry import counts
from ctxmesh.engine.agents.invocation import Invocation


@contextmanager
def observed(call: Invocation) -> Iterator[None]:
    """Time the call, and make its run's span the current one. Enter it in the call's own task."""
    if settings.TRACING:
        context.attach(TraceContextTextMapPropagator().extract({"traceparent": call.run.traceparent}))
    started = time.monotonic()
    try:
        yield
    finally:
        if not call.tool:
            counts.CALL_SECONDS(call.run.namespace, call.agent).observe(time.monotonic() - started)
