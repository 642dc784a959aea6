"""This module defines every operator and function, in one table that both checking and evaluation use.

`==`, `!=` and `in` are not here: they take any values, and meter themselves as they go.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from itertools import product

from ctxmesh.workflow.cel import clock, strings
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.types import BY_KIND, DYN, STRING, ListType, Type, join
from ctxmesh.workflow.cel.values import KINDS, NUMBERS, TYPE_NAMES, Value, checked_int, checked_uint, kind_of

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ORDERED = ("bool", "string", "bytes", "timestamp", "duration")
_KIND_GROUPS = {"number": NUMBERS, "any": set(KINDS.values())}

Cost = Callable[..., int]


@dataclass(frozen=True)
class Overload:
    result: Callable[[Sequence[Type]], Type]
    """The type of the result, from those of the arguments."""
    run: Callable[..., Value]
    cost: Cost | None
    """The steps that a call will take, if they are more than one. Charged first, so a huge value is never made."""


FUNCTIONS: dict[str, dict[tuple[str, ...], Overload]] = {}
"""The overloads by name, then by the kinds of the arguments. A method's name starts with a dot."""


@lru_cache(maxsize=1024)
def candidates(function: str, kinds: tuple[str, ...]) -> list[Overload]:
    """Return the overloads that arguments of these kinds, some of which may be `dyn`, could select."""
    return [
        overload
        for signature, overload in FUNCTIONS[function].items()
        if len(signature) == len(kinds) and all(a in (b, "dyn") for a, b in zip(kinds, signature, strict=True))
    ]


def mismatch(function: str, arguments: Sequence[str]) -> str:
    """Return the message that no overload takes arguments of these types."""
    if function[0] == ".":
        return f"there is no method {arguments[0]}{function}({', '.join(arguments[1:])})"
    if function in ("==", "!=", *ORDERINGS):
        return f"'{function}' cannot compare {arguments[0]} with {arguments[1]}"
    if function.isidentifier() and function != "in":
        return f"there is no function {function}({', '.join(arguments)})"
    return f"'{function}' does not apply to {' and '.join(arguments)}"


def _define(
    names: str,
    parameters: str,
    result: str | Callable[[Sequence[Type]], Type],
    run: Callable[..., Value],
    cost: Cost | None = None,
) -> None:
    """Add overloads to the table.

    `parameters` are kinds, of which those that end in `?` may be left out. The first definition to match wins.
    """
    overload = Overload((lambda _: BY_KIND[result]) if isinstance(result, str) else result, run, cost)
    kinds = [_KIND_GROUPS.get(kind, {kind}) for kind in parameters.replace("?", "").split()]
    for name, count in product(names.split(), range(len(kinds) - parameters.count("?"), len(kinds) + 1)):
        for signature in product(*kinds[:count]):
            FUNCTIONS.setdefault(name, {}).setdefault(signature, overload)


def _reading(*arguments: Value) -> int:
    return 2 + sum(len(each) for each in arguments if isinstance(each, str | bytes)) // 64


def _copying(*arguments: Value) -> int:
    return 4 * _reading(*arguments)


def _slow(*arguments: Value) -> int:
    return 40 + _reading(*arguments)


# Arithmetic


def _quotient(left: int, right: int) -> int:
    if right == 0:
        raise ExpressionError("division by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _modulo(left: float, right: float) -> float:
    return math.fmod(left, right) if right and not math.isinf(left) else math.nan


def _arithmetic(symbol: str, of_ints: Callable[[int, int], int], of_doubles: Callable[[float, float], float]) -> None:
    _define(symbol, "int int", "int", lambda left, right: checked_int(of_ints(left, right)))
    _define(symbol, "uint uint", "uint", lambda left, right: checked_uint(of_ints(left, right)))
    for parameters in ("double number", "number double"):
        _define(symbol, parameters, "double", lambda left, right: of_doubles(float(left), float(right)))


_arithmetic("+", operator.add, operator.add)
_arithmetic("-", operator.sub, operator.sub)
_arithmetic("*", operator.mul, operator.mul)
_arithmetic("/", _quotient, _divide)
_arithmetic("%", _remainder, _modulo)
_define("-", "int", "int", lambda number: checked_int(-number))
_define("-", "double", "double", lambda number: -float(number))
_define("!", "bool", "bool", operator.not_)
for _symbol, _compare in ORDERINGS.items():
    _define(_symbol, "number number", "bool", _compare)
    for _kind in _ORDERED:
        _define(_symbol, f"{_kind} {_kind}", "bool", _compare, _reading)

# Conversions

_define("dyn", "any", "dyn", lambda value: value)
_define("type", "any", "type", lambda value: TYPE_NAMES[kind_of(value)])
for _kind in ("bool", "string", "bytes", "timestamp", "duration"):
    _define(_kind, _kind, _kind, lambda value: value)
_define("bool", "string", "bool", strings.to_bool)
# As in other CELs, the double -2^63 is out of range: it may stand for a smaller number that was rounded.
_define("int", "double", "int", lambda number: checked_int(abs(int(number))) * (-1 if number < 0 else 1))
_define("int", "number", "int", lambda number: checked_int(int(number)))
_define("int", "string", "int", lambda text: checked_int(strings.to_int(text)), _reading)
_define("int", "timestamp", "int", lambda moment: (moment - clock.EPOCH) // timedelta(seconds=1))
_define("uint", "number", "uint", lambda number: checked_uint(math.floor(number)))
_define("uint", "string", "uint", lambda text: checked_uint(strings.to_int(text)), _reading)
_define("double", "number", "double", float)
_define("double", "string", "double", strings.to_double, _copying)
_define("string", "bool", "string", lambda truth: "true" if truth else "false")
_define("string", "number", "string", strings.from_double, _reading)
_define("string", "bytes", "string", bytes.decode, _copying)
_define("string", "timestamp", "string", clock.timestamp_text, _slow)
_define("string", "duration", "string", clock.duration_text, _slow)
_define("bytes", "string", "bytes", str.encode, _copying)

# Strings


def _replacing(text: str, old: str, new: str, limit: float = -1) -> int:
    count = text.count(old) if limit < 0 else min(text.count(old), limit)
    return _copying(text) + int(count) * (1 + len(new)) // 16


def _splitting(text: str, separator: str, _: float = -1) -> int:
    return _copying(text) + text.count(separator)


def _joining(parts: list[Value], separator: str = "") -> int:
    return len(parts) + sum(len(part) + len(separator) for part in parts if type(part) is str) // 16


def _matching(text: str, pattern: str) -> int:
    """Return the cost of a match. RE2 is linear in the text, times the size of the compiled pattern at worst."""
    return _slow(pattern) + len(text) * int(strings.regex(pattern).programsize) // 64


def _list_of_strings(_: Sequence[Type]) -> Type:
    return ListType(STRING)


for _kind in ("string", "bytes"):
    _define("+", f"{_kind} {_kind}", _kind, operator.add, _copying)
_define(".contains", "string string", "bool", operator.contains, _reading)
_define(".startsWith", "string string", "bool", str.startswith, lambda _, prefix: _reading(prefix))
_define(".endsWith", "string string", "bool", str.endswith, lambda _, suffix: _reading(suffix))
_define("matches .matches", "string string", "bool", strings.matches, _matching)
_define(".find", "string string", "string", strings.find, _matching)
_define(".lowerAscii", "string", "string", strings.lower_ascii, _copying)
_define(".upperAscii", "string", "string", strings.upper_ascii, _copying)
_define(".trim", "string", "string", strings.trim, _copying)
_define(".charAt", "string number", "string", strings.char_at)
_define(".substring", "string number number?", "string", strings.substring, _copying)
_define(".indexOf", "string string number?", "int", strings.index_of, _reading)
_define(".lastIndexOf", "string string number?", "int", strings.last_index_of, _copying)
_define(".replace", "string string string number?", "string", strings.replace, _replacing)
_define(".split", "string string number?", _list_of_strings, strings.split, _splitting)
_define(".join", "list string?", "string", strings.join, _joining)

# Lists and maps


def _sum(numbers: list[Value]) -> Value:
    kinds = set(map(kind_of, numbers))
    if not kinds <= NUMBERS:
        raise ExpressionError(f"sum() takes a list of numbers, but this one holds {min(kinds - NUMBERS)}")
    if "double" in kinds:
        return sum(map(float, numbers))
    return checked_uint(sum(numbers)) if kinds == {"uint"} else checked_int(sum(numbers))


def _extreme(pick: Callable[[list[Value]], Value], values: list[Value]) -> Value:
    kinds = set(map(kind_of, values))
    if not values:
        raise ExpressionError(f"an empty list has no {pick.__name__}()")
    if not (kinds <= NUMBERS or (len(kinds) == 1 and kinds <= set(_ORDERED))):
        raise ExpressionError(f"{pick.__name__}() cannot order a list of {' and '.join(sorted(kinds))}")
    return pick(values)


def _element(arguments: Sequence[Type]) -> Type:
    return arguments[0].element()


def _concatenation(arguments: Sequence[Type]) -> Type:
    return join(arguments) if all(each.kind == "list" for each in arguments) else ListType(DYN)


for _kind in ("string", "bytes", "list", "map"):
    _define("size .size", _kind, "int", len)
_define("+", "list list", _concatenation, operator.add, lambda left, right: len(left) + len(right))
_define(".sum", "list", _element, _sum, len)
_define(".min", "list", _element, partial(_extreme, min), _joining)
_define(".max", "list", _element, partial(_extreme, max), _joining)

# Time


def _count(unit: timedelta, span: timedelta) -> int:
    return _quotient(span // clock.MICROSECOND, unit // clock.MICROSECOND)


_define("timestamp", "string", "timestamp", clock.timestamp, _slow)
_define("timestamp", "number", "timestamp", lambda seconds: clock.EPOCH + timedelta(seconds=seconds), _slow)
_define("duration", "string", "duration", clock.duration, _slow)
_define("+", "timestamp duration", "timestamp", operator.add)
_define("+", "duration timestamp", "timestamp", operator.add)
_define("+", "duration duration", "duration", operator.add)
_define("-", "timestamp duration", "timestamp", operator.sub)
_define("-", "timestamp timestamp", "duration", operator.sub)
_define("-", "duration duration", "duration", operator.sub)
for _name in clock.CALENDAR_FIELDS:
    _define(f".{_name}", "timestamp string?", "int", partial(clock.calendar_field, _name), _slow)
for _unit in ("hours", "minutes", "seconds", "milliseconds"):
    _define(f".get{_unit.title()}", "duration", "int", partial(_count, timedelta(**{_unit: 1})), _slow)
