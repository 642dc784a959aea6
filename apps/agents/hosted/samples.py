"""This module makes up a value for a JSON Schema. It is always the same one, and the caller checks that it fits."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from re import _parser
from typing import Any

from ctxmesh.jsontext import Json

MAX_SIZE = 100_000
"""This bounds the values and characters that are made, whatever the schema asks for."""
MAX_DEPTH = 40
MAX_OPTIONAL_DEPTH = 4
"""Below this, only what is required is made, so that a recursive schema comes to an end."""

_FORMATS = {
    "date-time": "2030-01-01T00:00:00Z",
    "date": "2030-01-01",
    "time": "00:00:00Z",
    "duration": "PT1H",
    "email": "mock@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/mock",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "ipv4": "192.0.2.1",
}
_CLASSES = {"CATEGORY_DIGIT": "1", "CATEGORY_SPACE": " "}


def sample(schema: Json) -> Json:
    """Return a value that fits the schema, unless the schema is of a rare sort or asks for too much."""
    with suppress(LookupError, OverflowError, RecursionError, TypeError, ValueError, re.error):
        return _Sampler(schema).value(schema, 0)
    return None


class _Sampler:
    def __init__(self, root: Json) -> None:
        self._root, self._room = root, MAX_SIZE

    def value(self, schema: Json, depth: int, nth: int = 0) -> Json:
        """Return the `nth` of several values that differ, as the items of an array may have to."""
        schema = self._flattened(schema, depth)
        match schema:
            case {"const": value}:
                return value
            case {"examples": [value, *_]} | {"default": value} if not nth and value is not None:
                return value
            case {"enum": list(values)}:
                return values[nth % len(values)]
        types = schema.get("type") or (
            "object" if "properties" in schema else "array" if "items" in schema else "string"
        )
        match (
            types if isinstance(types, str) else min(types, key=lambda each: (each == "null") != self._is_deep(depth))
        ):
            case "object":
                known = schema.get("properties", {})
                optional = [] if self._is_deep(depth) else [key for key, each in known.items() if each is not False]
                keys = dict.fromkeys([*optional, *schema.get("required", ())])
                return {
                    key: self.value(known.get(key, schema.get("additionalProperties")), depth + 1, nth) for key in keys
                }
            case "array":
                first = schema.get("prefixItems", [])
                wanted = max(schema.get("minItems", 0), len(first), int(not self._is_deep(depth)))
                count = self._spend(min(wanted, schema.get("maxItems", wanted)))
                items = [*first, *[schema.get("items")] * count][:count]
                return [self.value(each, depth + 1, position) for position, each in enumerate(items)]
            case "string":
                return self._string(schema, nth)
            case "integer" | "number" as type:
                return _number(schema, type == "integer", nth)
            case "boolean":
                return nth % 2 == 0
        return None

    def _flattened(self, schema: Json, depth: int) -> dict[str, Json]:
        """Return the schema, merged with its `$ref`, its `allOf` and one of its alternatives."""
        self._spend(1)
        if depth > MAX_DEPTH:
            raise RecursionError
        if not isinstance(schema, dict):
            return {}
        parts = list(schema.get("allOf", ()))
        if isinstance(ref := schema.get("$ref"), str):
            parts.append(reduce(lambda node, key: node[key], ref.split("/")[1:], self._root))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            parts.append(min(choices, key=lambda each: (each == {"type": "null"}) != self._is_deep(depth)))
        merged: dict[str, Json] = {}
        for part in (*(self._flattened(each, depth) for each in parts), schema):
            properties = (
                {"properties": merged.get("properties", {}) | part["properties"]} if "properties" in part else {}
            )
            merged |= part | properties | {"required": [*merged.get("required", ()), *part.get("required", ())]}
        return merged

    def _string(self, schema: dict[str, Json], nth: int) -> str:
        shortest = self._spend(int(schema.get("minLength", 0)))
        if "pattern" in schema:
            text = self._matching(_parser.parse(schema["pattern"]))
            return text.ljust(shortest, text[-1:] or "a")
        text = _FORMATS.get(schema.get("format", ""), f"{nth + 1} mock" if nth else "mock")
        return text.ljust(shortest, "k")[: schema.get("maxLength")]

    def _matching(self, pattern: Iterable[tuple[Any, Any]]) -> str:
        """Return a short text that a parsed regular expression matches."""
        text = ""
        for operator, operand in pattern:
            match operator.name, operand:
                case ("LITERAL", code) | ("RANGE", (code, _)):
                    text += chr(code)
                case "IN", [(first, _), *_] if first.name != "NEGATE":
                    text += self._matching(operand[:1])
                case "IN" | "ANY" | "NOT_LITERAL" | "CATEGORY", _:
                    text += _CLASSES.get(str(operand), "m")
                case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                    once, times = self._matching(inner), min(max(least, 1), most)
                    self._spend(len(once) * times)
                    text += once * times
                case ("SUBPATTERN", (*_, inner)) | ("BRANCH", (_, [inner, *_])):
                    text += self._matching(inner)
        return text

    @staticmethod
    def _is_deep(depth: int) -> bool:
        return depth > MAX_OPTIONAL_DEPTH

    def _spend(self, size: int) -> int:
        self._room -= size
        if self._room < 0:
            raise OverflowError
        return int(size)


def _number(schema: dict[str, Json], is_whole: bool, nth: int) -> float:
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    step = schema.get("multipleOf", 1)
    near = math.floor(min(max(step, low), high) / step)
    closed = [
        bound for bound in (low, high) if bound not in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    ]
    for candidate in ((near + offset) * step for offset in (nth, nth + 1, -nth, -nth - 1)):
        if low < candidate < high or candidate in closed:
            return int(candidate) if is_whole else float(candidate)
    return float((low + high) / 2)
