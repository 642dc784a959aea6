from pydantic import Field

from apps.registry.specs.text import SUBDOMAIN, HttpUrl
from ctxmesh.shapes import Shape


class Provider(Shape):
    """One OpenAI-compatible chat API."""

    api_base: HttpUrl
    """Its base URL, which usually ends in `/v1`."""
    model: str = Field(min_length=1, max_length=256)
    """The model to ask for."""
    # The pattern admits neither "/" nor "..", which is what keeps a manifest inside its namespace's folder.
    secret_ref: str | None = Field(None, pattern=f"^{SUBDOMAIN}$", max_length=253)
    """Names the file that holds the API key: `$CTXMESH_SECRETS_DIR/<namespace>/<secretRef>`."""


class ModelRouteSpec(Shape):
    """Where hosted agents find their model."""

    providers: list[Provider] = Field(min_length=1, max_length=16)
    """Tried in order: the next one on a 429, a 5xx or no answer."""
