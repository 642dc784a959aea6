"""These are the size limits. They come straight from the environment, so that clients and launchers share them."""

import os

MIB = 1024 * 1024

MANIFEST_BYTES = int(os.environ.get("CTXMESH_MAX_MANIFEST_BYTES", MIB))
PAYLOAD_BYTES = int(os.environ.get("CTXMESH_MAX_PAYLOAD_BYTES", 4 * MIB))
JSON_DEPTH = int(os.environ.get("CTXMESH_MAX_JSON_DEPTH", 100))


def in_words(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else f"{size:,} bytes"
