"""These are the size limits. They come straight from the environment, so that clients and launchers share them."""

import os
import re

MIB = 1024 * 1024


def _read(name: str, default: int) -> int:
    text = os.environ.get(name, str(default)).strip()
    if not (re.fullmatch("[0-9](_?[0-9]){0,17}", text) and int(text) > 0):
        # This runs as a command, a worker or an agent is imported, before anything that could explain an exception.
        raise SystemExit(f"Error: {name} should be a whole number greater than 0.")
    return int(text)


MANIFEST_BYTES = _read("CTXMESH_MAX_MANIFEST_BYTES", MIB)
PAYLOAD_BYTES = _read("CTXMESH_MAX_PAYLOAD_BYTES", 4 * MIB)
JSON_DEPTH = _read("CTXMESH_MAX_JSON_DEPTH", 100)


def as_variables() -> dict[str, str]:
    """Return the limits on payloads that this process has been given, for one that must agree with it."""
    names = "CTXMESH_MAX_PAYLOAD_BYTES", "CTXMESH_MAX_JSON_DEPTH"
    return {name: os.environ[name] for name in names if name in os.environ}


def in_words(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size:,} bytes"
