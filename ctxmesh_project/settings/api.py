"""The REST API and its OpenAPI document."""

from os import environ

RATE_LIMIT = int(environ.get("CTXMESH_RATE_LIMIT", 6000))

# apps.core.api.ApiView authenticates, parses and renders. These only tell the OpenAPI document so.
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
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
