"""This module reads the secrets that manifests name with `secretRef`."""

from pathlib import Path

from django.conf import settings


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
