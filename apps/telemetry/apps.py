from django.apps import AppConfig
from django.conf import settings


class TelemetryConfig(AppConfig):
    name = "apps.telemetry"

    def ready(self) -> None:
        from apps.agents import calls as agent_calls
        from apps.runs.runtime import engine, hooks
        from apps.telemetry import calls, counts, process

        hooks.observers.append(counts.count)
        hooks.worker_contexts.append(process.counting)
        agent_calls.observers.append(calls.observed)
        if settings.TRACING:  # or else OpenTelemetry's SDK is never imported
            from apps.telemetry import sampling, tracing

            engine.env.sample_trace = sampling.decide
            hooks.worker_contexts.append(tracing.traced_worker)
