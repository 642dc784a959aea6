"""These are the functions of lists, and of lists taken as sets."""

import math
from collections.abc import Callable, Hashable, Iterable
from datetime import timedelta
from functools import reduce
from itertools import pairwise

from ctxmesh.workflow.cel import clock
from ctxmesh.workflow.cel.limits import ExpressionError, Spender
from ctxmesh.workflow.cel.values import (
    NUMBERS,
    ORDERED,
    Value,
    check_compared_depth,
    checked_int,
    checked_uint,
    equal,
    kind_of,
    shown,
    unwrapped,
    whole,
)


def total(values: list[Value]) -> Value:
    kinds = set(map(kind_of, values))
    if kinds == {"duration"}:
        return reduce(clock.add, values, timedelta())
    if not kinds <= NUMBERS:
        raise ExpressionError(f"sum() takes a list of numbers, but this one holds {min(kinds - NUMBERS)}")
    if "double" in kinds:
        return sum(map(float, values))
    return checked_uint(sum(values)) if kinds == {"uint"} else checked_int(sum(values))


def extreme(name: str, pick: Callable[[list[Value]], Value], values: list[Value]) -> Value:
    if not values:
        raise ExpressionError(f"an empty list has no {name}()")
    _check_ordered(name, values)
    return pick(values)


def is_sorted(values: list[Value]) -> bool:
    _check_ordered("isSorted", values)
    return not any(left > right for left, right in pairwise(values))


def sort(meter: Spender, values: list[Value]) -> list[Value]:
    return sort_by(meter, values, values, "sort")


def sort_by(meter: Spender, values: list[Value], keys: list[Value], name: str = "sortBy") -> list[Value]:
    """Return the values in the order of their keys. Those with equal keys keep their order."""
    size = len(keys) + sum(len(key) for key in keys if isinstance(key, str | bytes)) // 256
    meter.spend(size * (4 + len(keys).bit_length()) // 4)
    _check_ordered(name, keys)
    return [values[position] for position in sorted(range(len(keys)), key=keys.__getitem__)]


def _check_ordered(name: str, values: list[Value]) -> None:
    kinds = set(map(kind_of, values))
    if not (kinds <= NUMBERS or (len(kinds) == 1 and kinds <= ORDERED)):
        raise ExpressionError(f"{name}() cannot order a list of {' and '.join(sorted(kinds))}")


def index_of(meter: Spender, values: list[Value], wanted: Value) -> int:
    return _search(meter, values, wanted, range(len(values)))


def last_index_of(meter: Spender, values: list[Value], wanted: Value) -> int:
    return _search(meter, values, wanted, reversed(range(len(values))))


def _search(meter: Spender, values: list[Value], wanted: Value, positions: Iterable[int]) -> int:
    for position in positions:
        meter.spend(1)
        if equal(values[position], wanted, meter):
            return position
    return -1


def part(meter: Spender, values: list[Value], start: float, end: float) -> list[Value]:
    if not 0 <= whole(start) <= whole(end) <= len(values):
        raise ExpressionError(f"the slice from {shown(start)} to {shown(end)} is outside a list of {len(values)}")
    meter.spend(int(end - start))
    return values[int(start) : int(end)]


def flatten(meter: Spender, values: list[Value], depth: float = 1) -> list[Value]:
    if whole(depth) < 0:
        raise ExpressionError(f"the depth {shown(depth)} is out of range for flatten()")
    for _ in range(int(depth)):
        sizes = [len(each) for each in values if type(each) is list]
        meter.spend(len(values) + sum(sizes))
        if not sizes:
            break
        values = [inner for each in values for inner in (each if type(each) is list else [each])]
    return values


def count_up(meter: Spender, size: float) -> list[int]:
    if whole(size) < 0:
        raise ExpressionError(f"the size {shown(size)} is out of range for lists.range()")
    meter.spend(int(size))
    return list(range(int(size)))


def present(optionals: list[Value]) -> list[Value]:
    return [value for each in optionals for value in unwrapped(each)]


def distinct(meter: Spender, values: list[Value]) -> list[Value]:
    return list(_by_identity(meter, values).values())


def contains_all(meter: Spender, values: list[Value], wanted: list[Value]) -> bool:
    members = _by_identity(meter, values)
    return all(_identity(each, meter) in members for each in wanted)


def intersects(meter: Spender, left: list[Value], right: list[Value]) -> bool:
    members = _by_identity(meter, left)
    return any(_identity(each, meter) in members for each in right)


def equivalent(meter: Spender, left: list[Value], right: list[Value]) -> bool:
    return contains_all(meter, left, right) and contains_all(meter, right, left)


def _by_identity(meter: Spender, values: list[Value]) -> dict[Hashable, Value]:
    members: dict[Hashable, Value] = {}
    for value in values:
        members.setdefault(_identity(value, meter), value)
    return members


def _identity(value: Value, meter: Spender, depth: int = 0) -> Hashable:
    """Return a key that two values share exactly if they are equal in CEL, so that no function compares every pair."""
    kind = kind_of(value)
    meter.spend(2 + len(value) // 256 if kind in ("string", "bytes") else 2)
    check_compared_depth(depth)
    if kind in NUMBERS:
        return object() if type(value) is float and math.isnan(value) else value
    if kind == "map":
        return frozenset([(key, _identity(each, meter, depth + 1)) for key, each in value.items()])
    if kind in ("list", "optional_type"):
        return kind, *[_identity(each, meter, depth + 1) for each in (value if kind == "list" else unwrapped(value))]
    return kind, value
