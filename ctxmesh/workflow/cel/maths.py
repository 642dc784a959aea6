"""These are the functions of the `math` extension whose rules differ from Python's."""

import math
from collections.abc import Callable

from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.values import NUMBERS, Uint, Value, kind_of

BITS = 64
_ALL_BITS = (1 << BITS) - 1
_SIGN_BIT = 1 << (BITS - 1)


def extreme(name: str, pick: Callable[[list[float]], float], numbers: list[Value]) -> float:
    if not numbers:
        raise ExpressionError(f"an empty list has no {name}()")
    if others := set(map(kind_of, numbers)) - NUMBERS:
        raise ExpressionError(f"{name}() takes a list of numbers, but this one holds {min(others)}")
    return pick(numbers)


def rounded(to_int: Callable[[float], int], number: float) -> float:
    """Round a double, keeping its sign at zero. Infinity and NaN stay as they are."""
    return math.copysign(to_int(number), number) if math.isfinite(number) else number


def half_away_from_zero(number: float) -> int:
    fraction, _ = math.modf(number)
    return math.trunc(number) + math.trunc(2 * fraction)


def sign(number: float) -> int:
    return (number > 0) - (number < 0)


def sign_of_double(number: float) -> float:
    return number if math.isnan(number) else float(sign(number))


def square_root(number: float) -> float:
    return math.nan if number < 0 else math.sqrt(number)


def as_uint(bits: int) -> Uint:
    return Uint(bits & _ALL_BITS)


def as_int(bits: int) -> int:
    return ((bits + _SIGN_BIT) & _ALL_BITS) - _SIGN_BIT


def shift_left(bits: int, count: int) -> int:
    return bits << _shift(count)


def shift_right(bits: int, count: int) -> int:
    """Shift zeros in, whatever the sign."""
    return (bits & _ALL_BITS) >> _shift(count)


def _shift(count: int) -> int:
    if count < 0:
        raise ExpressionError(f"a shift by {count} is out of range")
    return min(count, BITS)
