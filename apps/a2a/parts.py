"""This module converts between JSON values and the parts of A2A's messages and artifacts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from a2a.helpers import new_data_part
from a2a.types import Part
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from ctxmesh import jsontext, schemas
from ctxmesh.jsontext import Json

JSON = "application/json"
TEXT = "text/plain"

# A data part is a protobuf Value: its numbers are doubles, its nesting is bounded, and each member is slow to convert.
MAX_EXACT_INTEGER, MAX_DATA_DEPTH, MAX_DATA_VALUES = 2**53, 24, 100_000


def part_of(value: Json, as_text: bool = False) -> Part:
    """Return a part that holds the value. What a data part could not hold exactly goes as JSON text."""
    if isinstance(value, str) and is_carried_exactly(value):
        return Part(text=value)
    if not as_text and is_carried_exactly(value):
        return new_data_part(value, JSON)
    return Part(text=jsontext.dumps(value).decode(), media_type=JSON)


def value_of(parts: Sequence[Part], schema: Json = None) -> Json:
    """Return the value that the parts hold: their plain reading, unless only another one fits the schema."""
    values = [_value(part) for part in parts]
    is_prose = all(part.HasField("text") and isinstance(value, str) for part, value in zip(parts, values, strict=True))
    plain = values[0] if len(values) == 1 else "\n".join(values) if values and is_prose else values or None
    if schema is None:
        return plain
    return next((each for each in _readings(plain, values) if not schemas.mismatches(schema, each)), plain)


def members_of(metadata: Struct) -> dict[str, Json]:
    return {key: _with_integers(value) for key, value in MessageToDict(metadata).items()}


def joined(parts: Sequence[Part]) -> list[Part]:
    """Join the text parts of one artifact, which are the chunks in which it was written."""
    if len(parts) > 1 and all(part.HasField("text") for part in parts):
        return [Part(text="".join(part.text for part in parts), media_type=parts[0].media_type)]
    return list(parts)


def is_carried_exactly(value: Json) -> bool:
    """Tell whether a protobuf Value can hold the value without changing it."""
    level, count = [value], 0
    for _ in range(MAX_DATA_DEPTH):
        count += len(level)
        if count > MAX_DATA_VALUES or not all(map(_is_exact, level)):
            return False
        if not (level := members(level)):
            return True
    return False


def members(level: list[Json]) -> list[Json]:
    """Return the keys, values and items one level down."""
    containers = ([*each, *each.values()] if isinstance(each, dict) else each for each in level)
    return [member for each in containers if isinstance(each, list) for member in each]


def _is_exact(value: Json) -> bool:
    if isinstance(value, str):
        return value.isascii() or value.encode(errors="ignore").decode() == value
    return not isinstance(value, int) or abs(value) <= MAX_EXACT_INTEGER


def _readings(plain: Json, values: list[Json]) -> Iterator[Json]:
    yield plain
    for value in (plain, *reversed(values[-8:])):
        yield value
        if isinstance(value, str):
            with suppress(jsontext.JsonError):
                yield jsontext.loads(value)


def _value(part: Part) -> Json:
    if part.HasField("data"):
        return _with_integers(MessageToDict(part.data))
    if not part.HasField("text"):
        return MessageToDict(part)  # a file: {raw or url, filename, mediaType}
    if part.media_type == JSON:
        with suppress(jsontext.JsonError):
            return jsontext.loads(part.text)
    return part.text


def _with_integers(value: Json) -> Json:
    match value:
        case dict():
            return {key: _with_integers(value[key]) for key in sorted(value)}
        case list():
            return [_with_integers(each) for each in value]
        case float() if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER:
            return int(value)
    return value
