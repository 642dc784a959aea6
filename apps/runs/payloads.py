"""Storing a large value once, however many runs of a stream have it as, or within, their input or output.

A payload's column holds JSON text in which a large value may be replaced by a reference, `\\x01ID\\x01`. That character
never stands unescaped in JSON. The id names a `PayloadPart` by its stream and its contents, and a part's text may hold
references too.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from apps.core.fields import JSONText
from apps.core.prepared import execute
from apps.runs import queries
from ctxmesh import jsontext
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json

MAX_INLINE_BYTES = 4096
MAX_SPLIT_DEPTH = 3
MAX_SPLIT_KEYS, MAX_SPLIT_ITEMS = 256, 16
"""An object or a list up to this size may be a step's input, made around a large value that other steps have too."""

REFERENCE = re.compile("\x01([0-9a-f]{32})\x01")


class Writer:
    """Turns values into the text of their columns, and gathers the parts that those refer to."""

    def __init__(self) -> None:
        self._parts: dict[UUID, tuple[UUID, bytes]] = {}

    def column(self, stream_id: UUID, value: Json) -> tuple[str, int]:
        """Return the text, and the size of the value if that is not simply the size of the text."""
        text = jsontext.dumps(value)
        if len(text) <= MAX_INLINE_BYTES:
            return text.decode(), 0
        return self._split(stream_id, value, MAX_SPLIT_DEPTH, text).decode(), len(text)

    def keep(self, value_id: UUID, stream_id: UUID, value: Json) -> None:
        """Make a part of a value that belongs in no column."""
        self._parts[value_id] = stream_id, self._split(stream_id, value, MAX_SPLIT_DEPTH)

    def save(self) -> None:
        """Store the parts that are new. The caller holds the locks of their streams, so no one else is adding them."""
        if self._parts:
            stored = {each for (each,) in execute(queries.STORED_PARTS, [queries.uuid_array(self._parts)])}
            for part_id, (stream_id, text) in self._parts.items():
                if part_id not in stored:
                    execute(queries.SAVE_PART, [part_id, stream_id, text.decode()])

    def _split(self, stream_id: UUID, value: Json, depth: int, text: bytes | None = None) -> bytes:
        text = text or jsontext.dumps(value)
        if len(text) > MAX_INLINE_BYTES and depth:
            if isinstance(value, dict) and len(value) <= MAX_SPLIT_KEYS:
                members = (jsontext.dumps(k) + b":" + self._split(stream_id, v, depth - 1) for k, v in value.items())
                text = b"{%b}" % b",".join(members)
            elif isinstance(value, list) and len(value) <= MAX_SPLIT_ITEMS:
                text = b"[%b]" % b",".join(self._split(stream_id, each, depth - 1) for each in value)
        if len(text) <= MAX_INLINE_BYTES:
            return text
        part_id = UUID(bytes=hashlib.blake2b(text, digest_size=16, key=stream_id.bytes).digest())
        self._parts[part_id] = stream_id, text
        return b"\x01%b\x01" % part_id.hex.encode()


def load(texts: Sequence[str | None]) -> list[Json]:
    """Return the values of these columns, with one query for each level of references among them."""
    expanded = [text or "null" for text in texts]
    while wanted := {UUID(each) for text in expanded if "\x01" in text for each in REFERENCE.findall(text)}:
        parts = {part_id.hex: text for part_id, text in execute(queries.PARTS, [queries.uuid_array(wanted)])}
        if len(parts) < len(wanted):
            raise Refusal(503, "unavailable", "A run was erased while it was being read. Try again.", retry_after=1)
        expanded = [_expand(text, parts) for text in expanded]
    return [json.loads(text) for text in expanded]


def load_part(part_id: UUID) -> Json:
    return load([f"\x01{part_id.hex}\x01"])[0]


def _expand(text: str, parts: dict[str, str]) -> str:
    return REFERENCE.sub(lambda match: parts[match[1]], text)


class PayloadText(JSONText):
    """A column that `Writer` writes. Reading it through the ORM follows its references."""

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Json:
        return load([value])[0]
