"""The REST API and its OpenAPI document."""

from os import environ

RATE_LIMIT = int(environ.get("CTXMESH_RATE_LIMIT", 6000))

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["apps.accounts.authentication.TokenAuthentication"],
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
