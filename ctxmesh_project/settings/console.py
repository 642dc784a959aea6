"""The installed apps, and what the admin needs to serve its pages."""

from ctxmesh_project.settings.base import PUBLIC_URL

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

# Static files are served from the installed packages, so there is no collect step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

# Behind a proxy that ends TLS, the public address is the only sign that browsers use https.
CSRF_TRUSTED_ORIGINS = ["/".join(PUBLIC_URL.split("/")[:3])]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
LOGIN_REDIRECT_URL = "admin:index"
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
