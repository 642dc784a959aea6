"""This module reads and writes JSON with finite numbers, bounded nesting, and every string kept exactly."""

import json
import math
from typing import Any, TypeAlias

from ctxmesh import limits

Json: TypeAlias = Any

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_encode_sorted = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class JsonError(ValueError):
    """Text that is not JSON, or that is past a limit. The message completes "The body …"."""


def dumps(value: Json) -> bytes:
    # A lone surrogate has no UTF-8 form. Its backslash form happens to be its JSON escape.
    return _encode(value).encode("utf-8", "backslashreplace")


def canonical(value: Json) -> str:
    """Return a text that is the same for equal values, whatever the order of their keys."""
    return _encode_sorted(value)


def round_trip(value: Json) -> Json:
    """Return a copy of the value, as a database or another process would give it back."""
    return json.loads(dumps(value).decode())


def loads(text: bytes | str) -> Json:
    """Parse JSON that came from outside."""
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise JsonError(f"is not valid JSON: {error}") from None
    check_depth(value)
    return value


def check_depth(value: Json) -> None:
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    raise _too_deep()


def check_limits(value: Json) -> int:
    """Hold a computed value to the limits of an input or an output, and return its size in bytes."""
    check_depth(value)
    if (size := len(dumps(value))) > limits.PAYLOAD_BYTES:
        raise JsonError(f"is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}")
    return size


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


def _too_deep() -> JsonError:
    return JsonError(f"is nested deeper than the limit of {limits.JSON_DEPTH} levels")
