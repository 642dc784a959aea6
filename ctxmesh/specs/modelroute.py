"""This module defines the spec of a ModelRoute."""

from pydantic import Field

from ctxmesh.shapes import Shape
from ctxmesh.specs.text import HttpUrl, SecretName


class Provider(Shape):
    """One OpenAI-compatible chat API."""

    api_base: HttpUrl
    """Its base URL, which usually ends in `/v1`."""
    model: str = Field(min_length=1, max_length=256)
    """The model to ask for."""
    secret_ref: SecretName | None = None
    """Names the file that holds the API key: `$CTXMESH_SECRETS_DIR/<namespace>/<secretRef>`."""


class ModelRouteSpec(Shape):
    """Where hosted agents find their model."""

    providers: list[Provider] = Field(min_length=1, max_length=16)
    """Tried in order: the next one on a 429, a 5xx or no answer."""
