"""The REST API and its OpenAPI document."""

REST_FRAMEWORK: dict[str, object] = {}
