"""Logs and traces. OpenTelemetry reads its other OTEL_* variables itself."""

from os import environ

from django.core.exceptions import ImproperlyConfigured


def _choice(name: str, *choices: str) -> str:
    """The first is the default."""
    if (value := environ.get(name, "").lower() or choices[0]) not in choices:
        raise ImproperlyConfigured(f"{name} should be one of {', '.join(choices)}, not {value!r}.")
    return value


TRACE_CONTENT = environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

_LEVEL = _choice("CTXMESH_LOG_LEVEL", "info", "debug", "warning", "error").upper()

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {"()": "apps.core.logs.JsonFormatter"},
        "text": {"()": "apps.core.logs.TextFormatter"},
    },
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": _choice("CTXMESH_LOG_FORMAT", "json", "text")}
    },
    # Below WARNING, libraries log requests with their headers and bodies.
    "root": {"handlers": ["stderr"], "level": "ERROR" if _LEVEL == "ERROR" else "WARNING"},
    "loggers": {
        "a2a": {"level": "CRITICAL"},  # it logs each client's mistake, with what the client sent
        "apps": {"level": _LEVEL},
        "ctxmesh": {"level": _LEVEL},
        "ctxmesh.ready": {"level": "INFO"},
        "django": {"handlers": [], "level": "ERROR"},
    },
}
