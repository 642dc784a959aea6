"""This module reads the secrets that manifests name with `secretRef`."""

from pathlib import Path

from django.conf import settings

from ctxmesh.engine.agents.replies import Failed
from ctxmesh.failures import FailureType


class Missing(Exception):
    """A secret that a call needs cannot be read."""

    def as_reply(self) -> Failed:
        return Failed(str(self), FailureType.PLATFORM_ERROR)


def read(namespace: str, name: str) -> str | None:
    """Return the secret, or None if it is missing or unfit for a header.

    It is read for each call, so it can be replaced at any time.
    """
    try:
        secret = Path(settings.SECRETS_DIR, namespace, name).read_text("utf-8-sig") if settings.SECRETS_DIR else ""
    except (OSError, UnicodeError):
        return None
    secret = secret.strip()
    return secret if secret and secret.isascii() and secret.isprintable() else None


def require(namespace: str, name: str, purpose: str) -> str:
    """Return the secret, or raise `Missing`."""
    if (secret := read(namespace, name)) is None:
        raise Missing(f"There is no secret for {purpose} in $CTXMESH_SECRETS_DIR/{namespace}/{name}.")
    return secret


def headers(credential: str, header: str | None = None) -> dict[str, str]:
    """Return the header that carries a credential: the one that is named, or else a bearer token's."""
    return {header: credential} if header else {"Authorization": f"Bearer {credential}"}
