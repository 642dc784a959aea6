"""This is the client for Anthropic's Messages API."""

import httpx2
from anthropic import AsyncAnthropic
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from apps.agents.hosted.vendors import NO_KEY, Client
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import ModelSettings


class AnthropicClient(Client):
    default_base = "https://api.anthropic.com"
    is_strict = True

    def connect(self, base: str, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        if settings.extra_body:
            self.settings["extra_body"] = settings.extra_body
        sdk = AsyncAnthropic(
            base_url=base.removesuffix("/v1"), api_key=NO_KEY, max_retries=0, timeout=None, http_client=http
        )
        return AnthropicModel(self.provider.model, provider=AnthropicProvider(anthropic_client=sdk))

    @staticmethod
    def key_header(key: str) -> dict[str, str]:
        return {"X-Api-Key": key}

    def can_enforce(self, schema: Json) -> bool:
        return not _has_open_object(schema)


def _has_open_object(schema: Json) -> bool:
    """Tell whether the model is to choose some object's keys. Anthropic closes each object, which would empty it."""
    if isinstance(schema, list):
        return any(map(_has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    has_free_keys = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    is_open = "object" in types and (has_free_keys or not schema.get("properties"))
    return is_open or any(map(_has_open_object, schema.values()))
