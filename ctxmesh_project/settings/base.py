"""Django itself, and the servers that it needs."""

from os import environ

from ctxmesh import limits
from ctxmesh_project.settings import servers

# Django refuses to use an empty key, so commands that need none still start.
SECRET_KEY = environ.get("CTXMESH_SECRET_KEY", "")
ALLOWED_HOSTS = environ.get("CTXMESH_ALLOWED_HOSTS", "*").split(",")
PUBLIC_URL = environ.get("CTXMESH_URL", "http://127.0.0.1:8000").rstrip("/")
REDIS_URL = servers.redis(environ.get("CTXMESH_REDIS_URL", "redis://127.0.0.1:6379/0"))
SECRETS_DIR = environ.get("CTXMESH_SECRETS_DIR", "")

DATABASE_POOL_SIZE = int(environ.get("CTXMESH_DATABASE_POOL_SIZE", 8))
DATABASE_DEADLINES = True  # `migrate` turns them off
_DATABASE = servers.database(environ.get("CTXMESH_DATABASE_URL", "postgresql:///ctxmesh"))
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
