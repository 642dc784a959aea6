"""Django itself, and the servers that it needs."""

from os import environ

import dj_database_url

from ctxmesh import limits

# Django refuses to use an empty key, so commands that need none still start.
SECRET_KEY = environ.get("CTXMESH_SECRET_KEY", "")
ALLOWED_HOSTS = environ.get("CTXMESH_ALLOWED_HOSTS", "*").split(",")
PUBLIC_URL = environ.get("CTXMESH_URL", "http://127.0.0.1:8000").rstrip("/")
REDIS_URL = environ.get("CTXMESH_REDIS_URL", "redis://127.0.0.1:6379/0")
SECRETS_DIR = environ.get("CTXMESH_SECRETS_DIR", "")

DATABASE_POOL_SIZE = int(environ.get("CTXMESH_DATABASE_POOL_SIZE", 8))
DATABASES = {"default": dj_database_url.parse(environ.get("CTXMESH_DATABASE_URL", "postgresql:///ctxmesh"))}
DATABASES["default"]["OPTIONS"] = {
    "connect_timeout": 5,
    "pool": {"min_size": 1, "max_size": DATABASE_POOL_SIZE, "timeout": 10, "reconnect_timeout": 2},
    "prepare_threshold": 0,  # only the engine's own statements: the ORM binds on the client and never prepares
    **DATABASES["default"].get("OPTIONS", {}),
}
# A plan is prepared once, perhaps while its table is empty, and must still be right when it is not.
_PLANNING = "-c plan_cache_mode=force_generic_plan -c enable_seqscan=off -c jit=off"
DATABASES["default"]["OPTIONS"]["options"] = f"{_PLANNING} {DATABASES['default']['OPTIONS'].get('options', '')}"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

ROOT_URLCONF = "ctxmesh_project.urls"
APPEND_SLASH = True
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.PAYLOAD_BYTES
TIME_ZONE = "UTC"
USE_I18N = False
