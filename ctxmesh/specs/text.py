"""These are the constrained strings that specs are made of."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ctxmesh import patterns

MAX_RUN_LABELS = 32


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http:// or https:// URL")
    if " " in url or not url.isprintable():
        raise ValueError("should have no spaces or control characters")
    if parts.username is not None:
        raise ValueError("should hold no user name or password, since everyone in the namespace can read it")
    return url


def _label_key(key: str) -> str:
    if key.find("/") > 253:
        raise ValueError("should have at most 253 characters before its slash")
    return key


HttpUrl = Annotated[str, Field(max_length=2048), AfterValidator(_http_url)]
Description = Annotated[str, Field(max_length=4096)]
LabelKey = Annotated[str, Field(pattern=patterns.LABEL_KEY, max_length=317), AfterValidator(_label_key)]
LabelValue = Annotated[str, Field(pattern=patterns.LABEL_VALUE, max_length=63)]
RunLabels = Annotated[dict[LabelKey, Annotated[str, Field(max_length=256)]], Field(max_length=MAX_RUN_LABELS)]
"""A run's labels never reach Kubernetes, so their values may be any text."""
SecretName = Annotated[str, Field(pattern=patterns.DNS_SUBDOMAIN, max_length=253)]
"""It admits neither "/" nor "..", which is what keeps a manifest inside its namespace's folder of secrets."""
Scope = Annotated[str, Field(pattern=patterns.SCOPE, max_length=200)]
"""As in RFC 6749: printable ASCII, less the space, the double quote and the backslash."""
