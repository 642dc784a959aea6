"""These are the size limits. They come straight from the environment, so that clients and launchers share them."""

import os

MIB = 1024 * 1024


def _read(name: str, default: int) -> int:
    text = os.environ.get(name, str(default)).strip()
    if not (text.replace("_", "").isdecimal() and int(text) > 0):
        raise ValueError(f"{name} should be a whole number greater than 0.")
    return int(text)


MANIFEST_BYTES = _read("CTXMESH_MAX_MANIFEST_BYTES", MIB)
PAYLOAD_BYTES = _read("CTXMESH_MAX_PAYLOAD_BYTES", 4 * MIB)
JSON_DEPTH = _read("CTXMESH_MAX_JSON_DEPTH", 100)


def in_words(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size:,} bytes"
