"""Workers, leases and the broker."""

from os import environ

from django.core.exceptions import ImproperlyConfigured

from ctxmesh import outbound
from ctxmesh_project.settings.base import REDIS_URL

CONCURRENCY = int(environ.get("CTXMESH_CONCURRENCY", 500))
LEASE_SECONDS = float(environ.get("CTXMESH_LEASE_SECONDS", 8))
# A process that is frozen inside a transaction loses its locks, as a worker loses its lease.
DATABASE_IDLE_TRANSACTION_SECONDS = max(LEASE_SECONDS, 4)
GRACE_SECONDS = float(environ.get("CTXMESH_GRACE_SECONDS", 25))
SWEEP_SECONDS = float(environ.get("CTXMESH_SWEEP_SECONDS", LEASE_SECONDS / 2))
TIME_SLICE_SECONDS = float(environ.get("CTXMESH_TIME_SLICE_SECONDS", 1))
BROKER_SHARE = int(environ.get("CTXMESH_BROKER_SHARE", 100))
APPROVAL_SECONDS = float(environ.get("CTXMESH_APPROVAL_SECONDS", 30 * 24 * 3600))
HISTORY_MESSAGES = int(environ.get("CTXMESH_HISTORY_MESSAGES", 100))
RETENTION_DAYS = float(environ.get("CTXMESH_RETENTION_DAYS", 0))
DENIED_NETWORKS = environ.get("CTXMESH_DENIED_NETWORKS", "169.254.0.0/16,fe80::/10,fd00:ec2::/32")
try:  # a typing mistake stops start-up
    outbound.parse_networks(DENIED_NETWORKS)
    outbound.Proxy.from_environment()
except ValueError as error:
    raise ImproperlyConfigured(str(error)) from None
TRACING = bool(environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")) and (
    environ.get("OTEL_SDK_DISABLED", "").lower() != "true" and environ.get("OTEL_TRACES_EXPORTER") != "none"
)

CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_TRANSPORT = "apps.runs.dispatch.canvas:Transport"
CELERY_RESULT_BACKEND = f"apps.runs.dispatch.canvas:ChordCounters+{REDIS_URL}"
CELERY_RESULT_BACKEND_THREAD_SAFE = True
CELERY_RESULT_EXPIRES = 3600
CELERY_REDIS_MAX_CONNECTIONS = 10_000
CELERY_REDIS_SOCKET_CONNECT_TIMEOUT = 1
CELERY_REDIS_SOCKET_TIMEOUT = 5
CELERY_TASK_DEFAULT_QUEUE = "ctxmesh"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # the sweeper sends again what could not be sent
# Late, so that a worker takes no more messages than it has threads. Recovery does not depend on it.
CELERY_TASK_ACKS_LATE = True
CELERY_WORKER_POOL = "threads"
CELERY_WORKER_CONCURRENCY = CONCURRENCY
CELERY_WORKER_REDIRECT_STDOUTS = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_ENABLE_PREFETCH_COUNT_REDUCTION = False
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_DISABLE_RATE_LIMITS = True
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CHANNEL_ERROR_RETRY = True  # a Redis that refuses a command, as a full one does, must not end the worker
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "ack_emulation": False,  # the sweeper sends again what a dead worker had taken
    "socket_connect_timeout": 1,
    "socket_keepalive": True,
    "socket_timeout": 5,
    "priority_steps": [0],
    "interval_start": 0.2,
    "interval_step": 0.2,
    "interval_max": 1,
}
