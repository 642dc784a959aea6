"""These are the clients for OpenAI, for Azure OpenAI, and for any server that is compatible with them."""

import re
from dataclasses import replace
from typing import ClassVar, cast
from urllib.parse import quote

import httpx2
from openai import AsyncOpenAI, omit
from pydantic_ai import providers
from pydantic_ai.messages import ModelResponse, ThinkingPart, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.azure import AzureProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from apps.agents.hosted.vendors import NO_KEY, Client, chat_stream
from ctxmesh.specs.modelroute import ModelSettings

_ONLY_RESPONSES = re.compile(r"codex|deep-research|computer-use|^(gpt-[\d.]+|o\d)-pro")
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""Gemini takes this in place of its signature, on a call that it did not make."""


class OpenAIClient(Client):
    default_base = "https://api.openai.com/v1"
    profile: ClassVar[OpenAIModelProfile] = OpenAIModelProfile()

    def connect(self, base: str, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        own, name = cast(OpenAIResponsesModelSettings, self.settings), self.provider.model
        if settings.extra_body:
            own["extra_body"] = settings.extra_body
        if settings.reasoning_effort:  # the library drops `thinking` for a name that it does not know
            del own["thinking"]
            own["openai_reasoning_effort"] = settings.reasoning_effort
        sdk = AsyncOpenAI(base_url=self.address(base), api_key=NO_KEY, max_retries=0, timeout=None, http_client=http)
        source = self.source(sdk)
        if (self.provider.api or self.default_api()) == "chat":
            return chat_stream.ChatModel(name, provider=source, profile=chat_stream.PROFILE | self.profile)
        model = OpenAIResponsesModel(name, provider=source, profile=self.profile)
        if model.profile.get("openai_supports_encrypted_reasoning_content"):  # then all of it is stored with the turn
            own["openai_store"] = False
        return model

    def omit_refused(self, reason: str) -> bool:
        # Databricks and some of Azure's models take no request for token counts.
        body = cast(dict[str, object], self.settings.get("extra_body", {}))
        if "stream_options" in body or not ("stream_options" in reason or "include_usage" in reason):
            return False
        self.settings["extra_body"] = {**body, "stream_options": omit}
        return True

    def address(self, base: str) -> str:
        return base

    def source(self, sdk: AsyncOpenAI) -> providers.Provider[AsyncOpenAI]:
        return OpenAIProvider(openai_client=sdk)

    def default_api(self) -> str:
        """Return `responses` for a model that the chat API does not serve, or not with both tools and reasoning."""
        profile = OpenAIProvider.model_profile(self.provider.model) or {}
        is_limited = profile.get("openai_chat_function_tools_require_reasoning_off")
        return "responses" if is_limited or _ONLY_RESPONSES.search(self.provider.model) else "chat"


class AzureClient(OpenAIClient):
    def address(self, base: str) -> str:
        """Return the base as it is, unless it names only the resource. An `api-version` then asks for the older API."""
        if httpx2.URL(base).path not in ("/", "/openai"):
            return base
        root = f"{base.removesuffix('/openai')}/openai"
        version = httpx2.URL(self.provider.api_base or "").params.get("api-version", "")
        if not version[:1].isdigit():
            return f"{root}/v1"
        is_chat = (self.provider.api or self.default_api()) == "chat"
        return f"{root}/deployments/{quote(self.provider.model, safe='')}" if is_chat else root

    def source(self, sdk: AsyncOpenAI) -> providers.Provider[AsyncOpenAI]:
        return OpenAICompatibleProvider("azure", openai_client=sdk, profile=AzureProvider.model_profile)

    def default_api(self) -> str:
        return "chat" if "/deployments/" in (self.provider.api_base or "") else super().default_api()

    @staticmethod
    def key_header(key: str) -> dict[str, str]:
        return {"Api-Key": key}


class CompatibleClient(OpenAIClient):
    # A name says little about what a server can do. So the request is made as written, and the server may refuse it.
    profile = OpenAIModelProfile(
        json_schema_transformer=None,
        supports_tools=True,
        supports_json_schema_output=True,
        openai_supports_strict_tool_definition=False,
        openai_chat_function_tools_require_reasoning_off=False,
    )

    def source(self, sdk: AsyncOpenAI) -> providers.Provider[AsyncOpenAI]:
        # Most servers know only `max_tokens`, which OpenAI's reasoning models refuse.
        reasons = bool((OpenAIProvider.model_profile(self.provider.model) or {}).get("openai_supports_reasoning"))
        profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=reasons)
        return OpenAICompatibleProvider("compatible", openai_client=sdk, profile=profile)

    def default_api(self) -> str:
        return "chat"

    def adopt(self, response: ModelResponse) -> ModelResponse:
        """Add what Gemini and DeepSeek require of every turn with tool calls, whoever made it."""
        name, system, parts = self.provider.model.lower(), self.model.system, list(response.parts)
        if "gemini" in name:
            parts = [
                replace(each, provider_name=system, provider_details=_NO_SIGNATURE)
                if isinstance(each, ToolCallPart)
                else each
                for each in parts
            ]
        elif "deepseek" in name:
            parts.insert(0, ThinkingPart("", id="reasoning_content", provider_name=system))
        return replace(response, parts=parts, provider_name=system)
