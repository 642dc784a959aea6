"""This module handles values at run time.

JSON is used as it is, never copied or changed; a few more classes cover the rest of CEL.
"""

import base64
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from ctxmesh import limits
from ctxmesh.jsontext import Json
from ctxmesh.workflow.cel.clock import duration_text, timestamp_text
from ctxmesh.workflow.cel.limits import CHEAP_RESULT_BYTES, ExpressionError, LimitError, NotCheap, Spender

Value: TypeAlias = Any


class Uint(int):
    __slots__ = ()


class WholeDouble(int):
    """A whole number from a field whose schema says `number`: a double in arithmetic, and exact when passed on."""

    __slots__ = ()


@dataclass(frozen=True)
class TypeName:
    """The value of `type(x)`."""

    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Optional:
    """A value that may be absent, as `a.?b` gives it. It holds one value or none."""

    values: tuple[Value, ...] = ()


NONE = Optional()

KINDS: dict[type, str] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    WholeDouble: "double",
    str: "string",
    bytes: "bytes",
    list: "list",
    dict: "map",
    datetime: "timestamp",
    timedelta: "duration",
    TypeName: "type",
    Optional: "optional_type",
}
NUMBERS = frozenset({"int", "uint", "double"})
ORDERED = frozenset({"bool", "string", "bytes", "timestamp", "duration"})
"""The kinds besides numbers that `<` compares."""
TYPE_NAMES = {kind: TypeName(kind) for kind in KINDS.values()}


def kind_of(value: Value) -> str:
    return KINDS[type(value)]


def shown(value: Value) -> str:
    """Return a key or a piece of text, cut short enough for a message."""
    return repr(value[:60] if isinstance(value, str) else value)[:80]


def checked_int(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise ExpressionError("the number is out of range for an int")
    return number


def checked_uint(number: int) -> Uint:
    if not 0 <= number < 2**64:
        raise ExpressionError("the number is out of range for a uint")
    return Uint(number)


def whole(number: float) -> int:
    """Return a count or a position as an int. JSON may write it as `2.0`."""
    if isinstance(number, float) and not number.is_integer():
        raise ExpressionError(f"{number} is not a whole number")
    return int(number)


def some(value: Value) -> Optional:
    return Optional((value,))


def unwrapped(optional: Value) -> tuple[Value, ...]:
    if type(optional) is not Optional:
        raise ExpressionError(f"an optional is needed, such as a.?b, not {kind_of(optional)}")
    return optional.values


def as_key(value: Value) -> Value:
    """Return a value as a map's key. Booleans are wrapped, because Python takes `True` and `1` for the same key."""
    kind = kind_of(value)
    if kind == "bool":
        return (value,)
    if kind != "string" and kind not in NUMBERS:
        raise ExpressionError(f"a map's key cannot be of type {kind}")
    return value


def keys_of(mapping: dict[Value, Value]) -> list[Value]:
    return [key[0] if type(key) is tuple else key for key in mapping]


def equal(left: Value, right: Value, meter: Spender, depth: int = 0) -> bool:
    """Tell whether two values are equal in CEL.

    Numbers are equal by value. Other values of different types are unequal.
    """
    kind, other = KINDS[type(left)], KINDS[type(right)]
    if kind != other:
        return kind in NUMBERS and other in NUMBERS and left == right
    if kind == "string" or kind == "bytes":
        if len(left) > 256:
            meter.spend(len(left) // 256)
    elif kind == "list" or kind == "map":
        if len(left) != len(right):
            return False
        check_compared_depth(depth)
        meter.spend(4 + len(left))
        if kind == "list":
            return all(equal(a, b, meter, depth + 1) for a, b in zip(left, right, strict=True))
        return all(key in right and equal(value, right[key], meter, depth + 1) for key, value in left.items())
    elif kind == "optional_type":
        return equal(list(left.values), list(right.values), meter, depth)
    return left == right  # type: ignore[no-any-return]


def to_json(result: Value, only_cheap: bool) -> Json:
    """Return a copy in plain, finite JSON. A value can hold one list many times over, so size is counted as it goes."""
    room = CHEAP_RESULT_BYTES if only_cheap else limits.PAYLOAD_BYTES

    def convert(value: Value, depth: int) -> Json:
        nonlocal room
        kind = KINDS[type(value)]
        room -= _least_size(value, kind)
        if room < 0 and only_cheap:
            raise NotCheap
        if room < 0:
            raise LimitError(f"its result is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}")
        if kind == "list":
            _check_depth(depth)
            return [convert(each, depth + 1) for each in value]
        if kind == "map":
            _check_depth(depth)
            return {convert(_json_key(key), depth): convert(each, depth + 1) for key, each in value.items()}
        if kind == "optional_type":
            _check_depth(depth)
            return convert(value.values[0], depth + 1) if value.values else None
        return value if kind == "string" or type(value) is int else _json_scalar(value)

    return convert(result, 0)


def _least_size(value: Value, kind: str) -> int:
    """Return the bytes that a value takes in JSON at least, with a comma and without its members."""
    if kind == "string" or kind == "bytes":
        return 2 + len(value)
    return max(2, int(value).bit_length() // 4) if kind == "int" or type(value) is WholeDouble else 2


def _json_key(key: Value) -> str:
    if not isinstance(key, str):
        raise ExpressionError("its result has a map whose keys are not all strings; convert them with string()")
    return key


def _json_scalar(value: Value) -> Json:
    match value:
        case float() if not math.isfinite(value):
            raise ExpressionError(f"its result holds {value}, which is not a JSON number")
        case Uint() | WholeDouble():
            return int(value)
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return timestamp_text(value)
        case timedelta():
            return duration_text(value)
        case TypeName(name):
            return name
    return value


def check_compared_depth(depth: int) -> None:
    """Bound a walk through a value that need not be a result, and so may wrap data that is at the limit already."""
    _check_depth(depth - limits.JSON_DEPTH)


def _check_depth(depth: int) -> None:
    if depth >= limits.JSON_DEPTH:
        raise LimitError(f"it makes a value that is nested deeper than the limit of {limits.JSON_DEPTH} levels")
