"""This package makes the model library's client for each sort of provider.

Each vendor's own library takes seconds to import, so its module is loaded by the first call that needs it.
"""

from typing import ClassVar

import httpx2
from pydantic_ai.messages import ImageUrl, ModelResponse, UserContent
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings as LibrarySettings

from apps.agents import loading
from ctxmesh.jsontext import Json
from ctxmesh.specs.modelroute import ModelSettings, Provider

NO_KEY = "set by the channel"
"""Each library wants a key, and would look for one in the environment."""

_CLASSES = {
    None: "openai.CompatibleClient",
    "openai": "openai.OpenAIClient",
    "azure": "openai.AzureClient",
    "anthropic": "anthropic.AnthropicClient",
    "google": "google.GoogleClient",
}


class Client:
    """The model library's client for one provider, with what is special about its vendor."""

    default_base: ClassVar[str] = ""
    is_strict: ClassVar[bool] = False
    """Whether an output's schema is rewritten to the subset that the vendor can enforce."""

    def __init__(self, provider: Provider, settings: ModelSettings, http: httpx2.AsyncClient) -> None:
        self.provider = provider
        self.settings = LibrarySettings()
        if settings.temperature is not None:
            self.settings["temperature"] = settings.temperature
        if settings.top_p is not None:
            self.settings["top_p"] = settings.top_p
        if settings.max_tokens is not None:
            self.settings["max_tokens"] = settings.max_tokens
        if effort := settings.reasoning_effort:
            self.settings["thinking"] = False if effort == "none" else effort
        base = httpx2.URL(provider.api_base or self.default_base).copy_with(query=None, fragment=None)
        self.model = self.connect(str(base).rstrip("/"), settings, http)

    def connect(self, base: str, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        """Return the library's model, and add the vendor's own settings to `self.settings`."""
        raise NotImplementedError

    @staticmethod
    def key_header(key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def can_enforce(self, schema: Json) -> bool:
        return True

    def omit_refused(self, reason: str) -> bool:
        """Stop sending a field of our own that the provider's reason names, and tell whether there was one."""
        return False

    def link_image(self, image: ImageUrl) -> UserContent:
        return image

    def adopt(self, response: ModelResponse) -> ModelResponse:
        """Return a turn with tool calls that another model made, in a form that this one accepts."""
        return response


async def load(provider: Provider) -> type[Client]:
    client: type[Client] = await loading.load(f"{__name__}.{_CLASSES[provider.provider]}")
    return client
