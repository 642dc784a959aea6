"""This module defines the spec of a ModelRoute."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ctxmesh import patterns
from ctxmesh.shapes import Shape
from ctxmesh.specs.text import HttpUrl, SecretName

_KEY_HEADERS = frozenset({"authorization", "api-key", "x-api-key", "x-goog-api-key"})
_FRAMING_HEADERS = frozenset({"host", "connection", "content-length", "content-type", "transfer-encoding"})
_RESERVED_BODY_FIELDS = ("model", "stream", "messages", "input", "contents")

Dollars = Annotated[float, Field(ge=0, le=10**6)]


class ModelSettings(Shape):
    """How a model is asked. What is left out has the provider's default."""

    temperature: float | None = Field(None, ge=0, le=2)
    """How freely it chooses its words."""
    top_p: float | None = Field(None, ge=0, le=1)
    """The share of the likeliest tokens that it chooses from."""
    max_tokens: int | None = Field(None, ge=1, le=10**8)
    """The most tokens of one reply, thinking included. A reply that reaches it fails the run."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """How long it thinks before it answers."""
    extra_body: dict[str, Any] = {}
    """Further fields of the request's body, in the provider's own format."""

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_request_whole(cls, body: dict[str, Any]) -> dict[str, Any]:
        if reserved := [key for key in _RESERVED_BODY_FIELDS if key in body]:
            raise ValueError(f"should not set {reserved[0]}, which the platform sets")
        return body

    def over(self, base: "ModelSettings") -> "ModelSettings":
        """Return these settings, with each key that they leave out taken from `base`."""
        extra_body = base.extra_body | self.extra_body
        return base.model_copy(update=self.model_dump(exclude_unset=True) | {"extra_body": extra_body})


class Price(Shape):
    """What a model costs, in US dollars."""

    input_per_million: Dollars
    """For a million input tokens."""
    output_per_million: Dollars
    """For a million output tokens, thinking included."""
    cached_input_per_million: Dollars | None = None
    """For a million input tokens that come from the provider's cache. By default, the same as other input."""


class Provider(Shape):
    """One model, and where it is served."""

    provider: Literal["openai", "azure", "anthropic", "google", "mock"] | None = None
    """Whose API it is. Leave it out for any OpenAI-compatible chat API. `mock` needs no key and no network."""
    model: str = Field("", min_length=1, max_length=256)
    """The model to ask for, or Azure's deployment. Only `mock` needs none."""
    api_base: HttpUrl | None = None
    """The base URL, if it is not the provider's own. That of a compatible server usually ends in `/v1`."""
    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's two APIs to use. By default `chat`, unless a model of OpenAI's needs `responses`."""
    secret_ref: SecretName | None = None
    """Names the file that holds the API key: `$CTXMESH_SECRETS_DIR/<namespace>/<secretRef>`."""
    headers: dict[
        Annotated[str, Field(pattern=patterns.HEADER_NAME, max_length=128)],
        Annotated[str, Field(pattern=patterns.HEADER_VALUE, max_length=4096)],
    ] = Field({}, max_length=32)
    """Sent with each request. Everyone in the namespace can read them."""
    settings: ModelSettings = ModelSettings()
    """How the model is asked, unless an agent says otherwise."""
    price: Price | None = None
    """What it costs. By default, what the public price list says."""

    @field_validator("headers")
    @classmethod
    def _holds_no_key(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if name.lower() in _KEY_HEADERS:
                raise ValueError(f"should not set {name}, since everyone in the namespace can read it; use secretRef")
            if name.lower() in _FRAMING_HEADERS:
                raise ValueError(f"should not set {name}, which the platform sets")
        return headers

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        if not (self.provider or self.api_base):
            raise ValueError("should have a provider, or the apiBase of an OpenAI-compatible server")
        if self.provider == "azure" and not self.api_base:
            raise ValueError("should have an apiBase, such as https://NAME.openai.azure.com")
        if not self.model and self.provider != "mock":
            raise ValueError("should have a model")
        if self.api and self.provider not in (None, "openai", "azure"):
            raise ValueError(f"should not set api, since {self.provider} has only one")
        return self


class ModelRouteSpec(Shape):
    """Where hosted agents find their model."""

    providers: list[Provider] = Field(min_length=1, max_length=16)
    """Tried in order: the next one if one is down, is busy, refuses its key or does not have the model."""
