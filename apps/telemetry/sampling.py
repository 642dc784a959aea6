"""One decision for a whole tree, made when its root is and kept in its context, where its agents' calls find it too."""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider

from ctxmesh.engine.runs import Run

_sampler = TracerProvider(shutdown_on_exit=False).sampler  # as OTEL_TRACES_SAMPLER says


def decide(root: Run) -> None:
    trace_id, flags, caller = int(root.trace_id, 16), root.context.get("trace_flags"), Context()
    if flags is not None:
        span = trace.SpanContext(trace_id, int(root.span_id, 16), True, trace.TraceFlags(int(flags, 16)))
        caller = trace.set_span_in_context(trace.NonRecordingSpan(span), caller)
    is_sampled = _sampler.should_sample(caller, trace_id, root.label).decision.is_sampled()
    root.context["trace_flags"] = f"{int(flags or '0', 16) & ~1 | is_sampled:02x}"
