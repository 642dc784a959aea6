"""Django's settings. What an operator may change comes from `ctxmesh_project.environment`."""

from ctxmesh import limits
from ctxmesh_project.environment import Environment, database_settings, redis_url

env = Environment.read()

# Applications

INSTALLED_APPS = [
    "apps.console",  # first, so that its templates take the place of Unfold's
    "unfold.apps.BasicAppConfig",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth.account",
    "allauth.socialaccount",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "apps.core",
    "apps.accounts",
    "apps.registry",
    "apps.runs",
    "apps.agents",
    "apps.workflows",
    "apps.conversations",
    "apps.a2a",
    "apps.mesh",
    "apps.webhooks",
    "apps.kubernetes",
    "apps.telemetry",
    "apps.devtools",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Django, PostgreSQL and Redis

# Django refuses to use an empty key, so commands that need none still start.
SECRET_KEY = env.CTXMESH_SECRET_KEY
ALLOWED_HOSTS = env.CTXMESH_ALLOWED_HOSTS.split(",")
PUBLIC_URL = env.CTXMESH_URL.rstrip("/")
REDIS_URL = redis_url(env.CTXMESH_REDIS_URL)
SECRETS_DIR = env.CTXMESH_SECRETS_DIR

DATABASE_POOL_SIZE = env.CTXMESH_DATABASE_POOL_SIZE
DATABASE_DEADLINES = True  # `migrate` turns them off
_DATABASE = database_settings(env.CTXMESH_DATABASE_URL)
DATABASES = {
    "default": {
        **_DATABASE,
        "ENGINE": "apps.core.postgres",
        "DISABLE_SERVER_SIDE_CURSORS": True,  # they outlive their transaction, which a pooler does not allow
        "OPTIONS": {
            "connect_timeout": 3,
            # Keepalives stop a firewall from forgetting an idle connection, and find out when one has.
            "keepalives_idle": 10,
            "keepalives_interval": 2,
            "keepalives_count": 3,
            "pool": {"min_size": 1, "max_size": DATABASE_POOL_SIZE, "reconnect_timeout": 2},
            "prepare_threshold": 0,  # only the engine's own statements: the ORM binds on the client and never prepares
            **_DATABASE.get("OPTIONS", {}),
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

ROOT_URLCONF = "ctxmesh_project.urls"
APPEND_SLASH = True
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.PAYLOAD_BYTES
TIME_ZONE = "UTC"
USE_I18N = False
ASGI_APPLICATION = "ctxmesh_project.asgi.application"

# The REST API and its OpenAPI document

RATE_LIMIT = env.CTXMESH_RATE_LIMIT

OIDC_ISSUER = env.CTXMESH_OIDC_ISSUER
OIDC_AUDIENCE = env.CTXMESH_OIDC_AUDIENCE
OIDC_ROLES = [rule.written() for rule in env.CTXMESH_OIDC_ROLES]
OIDC_GROUPS_CLAIM = env.CTXMESH_OIDC_GROUPS_CLAIM
OIDC_CLIENT_ID = env.CTXMESH_OIDC_CLIENT_ID
OIDC_CLIENT_SECRET = env.CTXMESH_OIDC_CLIENT_SECRET

# It names the sender of a large body, or refuses, before the body is read.
UPLOAD_AUTHENTICATOR = "apps.accounts.authentication.uploader"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "apps.accounts.authentication.TokenAuthentication",
        "apps.accounts.authentication.OidcAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["apps.core.authentication.HasCaller"],
    "DEFAULT_THROTTLE_CLASSES": ["apps.accounts.ratelimit.TokenThrottle"],
    "DEFAULT_PARSER_CLASSES": ["apps.core.formats.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["apps.core.formats.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "apps.core.formats.AlwaysJson",
    "EXCEPTION_HANDLER": "apps.core.api.exception_handler",
    "UNAUTHENTICATED_USER": None,
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "apps.core.openapi.Inspector",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "ctxmesh",
    "DESCRIPTION": "Runs teams of AI agents durably and under control.",
    "VERSION": "v1beta1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api",
    "APPEND_COMPONENTS": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    "POSTPROCESSING_HOOKS": [],
}

# The admin

# Static files are served from the installed packages, so there is no collect step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

# Behind a proxy that ends TLS, the public address is the only sign that browsers use https.
CSRF_TRUSTED_ORIGINS = ["/".join(PUBLIC_URL.split("/")[:3])]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
CSRF_FAILURE_VIEW = "apps.console.pages.refuse_forgery"
LOGIN_REDIRECT_URL = "admin:index"
SOCIALACCOUNT_ADAPTER = "apps.console.single_sign_on.Adapter"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

# Attempts that django-allauth's limiter allows in a window. apps.console.logins chooses which ones apply.
LOGIN_WINDOW_SECONDS = 300
ACCOUNT_RATE_LIMITS = {
    "login_address": f"100/{LOGIN_WINDOW_SECONDS}s/key",
    "login_user_at_address": f"5/{LOGIN_WINDOW_SECONDS}s/key",
    "login_user": f"20/{LOGIN_WINDOW_SECONDS}s/key",
    "login_device": f"5/{LOGIN_WINDOW_SECONDS}s/key",
    "login_user_known_devices": f"20/{LOGIN_WINDOW_SECONDS}s/key",
    "single_sign_on": f"300/{LOGIN_WINDOW_SECONDS}s/key",
    "change_password": f"5/{LOGIN_WINDOW_SECONDS}s/user",
}
# The counts are in PostgreSQL, so that losing Redis neither lifts the limits nor keeps anyone out. Past MAX_ENTRIES
# the cache drops what has expired, and live counts only if it is still full.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "console_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

_INDIGO = "#eef2ff #e0e7ff #c7d2fe #a5b4fc #818cf8 #6366f1 #4f46e5 #4338ca #3730a3 #312e81 #1e1b4b"
_ICON = f"{STATIC_URL}console/icon.svg"
UNFOLD = {
    "SITE_TITLE": "ctxmesh",
    "SITE_HEADER": "ctxmesh",
    "SITE_URL": None,
    "SITE_ICON": _ICON,
    "SITE_FAVICONS": [{"rel": "icon", "href": _ICON}],
    "STYLES": [f"{STATIC_URL}console/console.css"],
    "COLORS": {"primary": dict(zip(map(str, (50, *range(100, 1000, 100), 950)), _INDIGO.split(), strict=True))},
}

# Runs and workers

CONCURRENCY = env.CTXMESH_CONCURRENCY
LEASE_SECONDS = env.CTXMESH_LEASE_SECONDS
# A process that is frozen inside a transaction loses its locks, as a worker loses its lease.
DATABASE_IDLE_TRANSACTION_SECONDS = max(LEASE_SECONDS, 4)
GRACE_SECONDS = env.CTXMESH_GRACE_SECONDS
SWEEP_SECONDS = LEASE_SECONDS / 2 if env.CTXMESH_SWEEP_SECONDS is None else env.CTXMESH_SWEEP_SECONDS
TIME_SLICE_SECONDS = env.CTXMESH_TIME_SLICE_SECONDS
BROKER_SHARE = env.CTXMESH_BROKER_SHARE
APPROVAL_SECONDS = env.CTXMESH_APPROVAL_SECONDS
HISTORY_MESSAGES = env.CTXMESH_HISTORY_MESSAGES
RETENTION_DAYS = env.CTXMESH_RETENTION_DAYS
REVISION_LIMIT = env.CTXMESH_REVISION_LIMIT
DENIED_NETWORKS = env.CTXMESH_DENIED_NETWORKS
REDELIVERY_SECONDS = env.CTXMESH_REDELIVERY_SECONDS

# Celery

CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_TRANSPORT = "apps.runs.dispatch.transport:Transport"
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
CELERY_WORKER_POOL = "apps.runs.worker.pool:TaskPool"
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
    "health_check_interval": 2,  # a worker takes no work until this has found out that its connection is silent
    "priority_steps": [0],
    "interval_start": 0.2,
    "interval_step": 0.2,
    "interval_max": 1,
}

# The Kubernetes mirror

KUBE_NAMESPACES = sorted({name.strip() for name in env.CTXMESH_KUBE_NAMESPACES.split(",")} - {""})
KUBE_POLICIES = env.CTXMESH_KUBE_POLICIES
KUBE_LAUNCHER_IMAGE = env.CTXMESH_KUBE_LAUNCHER_IMAGE
KUBE_PLATFORM_NAMESPACE = env.CTXMESH_KUBE_PLATFORM_NAMESPACE
KUBE_PLATFORM_URL = env.CTXMESH_KUBE_PLATFORM_URL or f"http://ctxmesh-api.{KUBE_PLATFORM_NAMESPACE}.svc:8000"

# Traces and logs

TRACING = (
    bool(env.OTEL_EXPORTER_OTLP_ENDPOINT or env.OTEL_EXPORTER_OTLP_TRACES_ENDPOINT)
    and env.OTEL_SDK_DISABLED.lower() != "true"
    and env.OTEL_TRACES_EXPORTER != "none"
)
TRACE_CONTENT = env.OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT.lower() == "true"

_LEVEL = env.CTXMESH_LOG_LEVEL.upper()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "json": {"()": "apps.core.logs.JsonFormatter"},
        "text": {"()": "apps.core.logs.TextFormatter"},
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": env.CTXMESH_LOG_FORMAT}},
    # Below WARNING, libraries log requests with their headers and bodies.
    "root": {"handlers": ["stderr"], "level": "ERROR" if _LEVEL == "ERROR" else "WARNING"},
    "loggers": {
        "a2a": {"level": "CRITICAL"},  # it logs each client's mistake, with what the client sent
        "mcp": {"level": "CRITICAL"},  # it logs a reply that it cannot parse, before any guardrail has seen it
        "apps": {"level": _LEVEL},
        "ctxmesh": {"level": _LEVEL},
        "ctxmesh.ready": {"level": "INFO"},
        "django": {"handlers": [], "level": "ERROR"},
    },
}
