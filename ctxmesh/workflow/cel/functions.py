"""This module defines every operator and function, in one table that both checking and evaluation use.

`==`, `!=` and `in` are not here: they take any values, and meter themselves as they go.
"""

import base64
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from itertools import product

from ctxmesh.workflow.cel import clock, formatting, lists, maths, strings
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.types import (
    BOOL,
    BY_KIND,
    DYN,
    EMPTY_OPTIONAL,
    STRING,
    ListType,
    OptionalType,
    Type,
    comparable,
    join,
)
from ctxmesh.workflow.cel.values import (
    KINDS,
    NONE,
    NUMBERS,
    ORDERED,
    TYPE_NAMES,
    Optional,
    Uint,
    Value,
    checked_int,
    checked_uint,
    kind_of,
    some,
)

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KIND_GROUPS = {"number": NUMBERS, "any": set(KINDS.values())}

Cost = Callable[..., int]
Result = Callable[[Sequence[Type]], Type | None]


@dataclass(frozen=True)
class Overload:
    result: Result
    """The type of the result, from those of the arguments. It is None if a list holds the wrong type."""
    run: Callable[..., Value]
    cost: Cost | None
    """The units that a call will take, if they are more than one. Charged first, so a huge value is never made."""
    takes_meter: bool
    """Whether `run` is given the meter before its arguments, because it learns what it costs only as it goes."""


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
    if function[0].isalpha() and function != "in":
        return f"there is no function {function}({', '.join(arguments)})"
    return f"'{function}' does not apply to {' and '.join(arguments)}"


def needs_container(macro: str, found: str) -> str:
    return f"{macro}() needs a list{'' if macro == 'sortBy' else ' or a map'}, not {found}"


def _define(
    names: str,
    parameters: str,
    result: str | Result,
    run: Callable[..., Value],
    cost: Cost | None = None,
    takes_meter: bool = False,
) -> None:
    """Add overloads to the table.

    `parameters` are kinds, of which those that end in `?` may be left out. The first definition to match wins.
    """
    overload = Overload((lambda _: BY_KIND[result]) if isinstance(result, str) else result, run, cost, takes_meter)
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
    for _kind in ORDERED:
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


def _matching(text: str, pattern: str, _: float = -1) -> int:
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
_define(".findAll", "string string number?", _list_of_strings, strings.find_all, _matching, takes_meter=True)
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
_define(".reverse", "string", "string", lambda text: text[::-1], _copying)
_define(".format", "string list", "string", formatting.format_text, takes_meter=True)
_define("strings.quote", "string", "string", strings.quote, lambda text: 4 * _copying(text))
_define("base64.encode", "bytes", "string", lambda data: base64.b64encode(data).decode(), _copying)
_define("base64.decode", "string", "bytes", strings.from_base64, _copying)

# Lists and maps


def _element(arguments: Sequence[Type]) -> Type:
    return arguments[0].element()


def _total(arguments: Sequence[Type]) -> Type:
    return BY_KIND[_element(arguments).kind]


def _concatenation(arguments: Sequence[Type]) -> Type:
    return join(arguments) if all(each.kind == "list" for each in arguments) else ListType(DYN)


def _same_elements(arguments: Sequence[Type]) -> Type:
    return ListType(_element(arguments))


def _flattened(arguments: Sequence[Type]) -> Type:
    element = _element(arguments)
    if element.kind not in ("list", "dyn"):
        return ListType(element)
    return ListType(element.element() if len(arguments) == 1 else DYN)


def is_ordered(found: Type) -> bool:
    return found.kind in {*NUMBERS, *ORDERED, "dyn"}


def _if_ordered(result: Result) -> Result:
    return lambda arguments: result(arguments) if is_ordered(_element(arguments)) else None


def _position(arguments: Sequence[Type]) -> Type | None:
    return BY_KIND["int"] if comparable(_element(arguments), arguments[1]) else None


def _of_sets(arguments: Sequence[Type]) -> Type | None:
    return BOOL if comparable(arguments[0].element(), arguments[1].element()) else None


for _kind in ("string", "bytes", "list", "map"):
    _define("size .size", _kind, "int", len)
_define("+", "list list", _concatenation, operator.add, lambda left, right: len(left) + len(right))
_define(".sum", "list", _total, lists.total, len)
_define(".min", "list", _element, partial(lists.extreme, "min", min), _joining)
_define(".max", "list", _element, partial(lists.extreme, "max", max), _joining)
_define(".isSorted", "list", _if_ordered(lambda _: BOOL), lists.is_sorted, _joining)
_define(".sort", "list", _if_ordered(_same_elements), lists.sort, takes_meter=True)
_define(".reverse", "list", _same_elements, lambda values: values[::-1], len)
_define(".distinct", "list", _same_elements, lists.distinct, takes_meter=True)
_define(".slice", "list number number", _same_elements, lists.part, takes_meter=True)
_define(".flatten", "list number?", _flattened, lists.flatten, takes_meter=True)
_define(".indexOf", "list any", _position, lists.index_of, takes_meter=True)
_define(".lastIndexOf", "list any", _position, lists.last_index_of, takes_meter=True)
_define("lists.range", "number", lambda _: ListType(BY_KIND["int"]), lists.count_up, takes_meter=True)
_define("sets.contains", "list list", _of_sets, lists.contains_all, takes_meter=True)
_define("sets.intersects", "list list", _of_sets, lists.intersects, takes_meter=True)
_define("sets.equivalent", "list list", _of_sets, lists.equivalent, takes_meter=True)

# Optionals


def _value(optional: Optional) -> Value:
    if not optional.values:
        raise ExpressionError("the optional is empty, so it has no value(); use orValue(), or test with hasValue()")
    return optional.values[0]


def _unless_zero(value: Value) -> Optional:
    return some(value) if value and value != clock.EPOCH else NONE


def _wrapped(arguments: Sequence[Type]) -> Type:
    return OptionalType(arguments[0])


def _optional_element(arguments: Sequence[Type]) -> Type:
    return OptionalType(_element(arguments))


def _either_optional(arguments: Sequence[Type]) -> Type:
    return join(arguments) if all(each.kind == "optional_type" for each in arguments) else OptionalType(DYN)


def _value_or_default(arguments: Sequence[Type]) -> Type:
    return arguments[1] if arguments[0] is EMPTY_OPTIONAL else join([_element(arguments), arguments[1]])


def _present(arguments: Sequence[Type]) -> Type | None:
    element = _element(arguments)
    return ListType(element.element()) if element.kind in ("optional_type", "dyn") else None


_define("optional.of", "any", _wrapped, some)
_define("optional.ofNonZeroValue", "any", _wrapped, _unless_zero)
_define("optional.none", "", lambda _: EMPTY_OPTIONAL, lambda: NONE)
_define(".hasValue", "optional_type", "bool", lambda optional: bool(optional.values))
_define(".value", "optional_type", _element, _value)
# These two are called only for an empty optional: otherwise their argument is not evaluated.
_define(".or", "optional_type optional_type", _either_optional, lambda _, other: other)
_define(".orValue", "optional_type any", _value_or_default, lambda _, default: default)
_define(".first", "list", _optional_element, lambda values: Optional(tuple(values[:1])))
_define(".last", "list", _optional_element, lambda values: Optional(tuple(values[-1:])))
_define("optional.unwrap .unwrapOpt", "list", _present, lists.present, len)

# Mathematics


def _one_of_them(arguments: Sequence[Type]) -> Type:
    return join(BY_KIND[each.kind] for each in arguments)


def _number_in_list(arguments: Sequence[Type]) -> Type | None:
    element = _element(arguments)
    return element if element.kind in {*NUMBERS, "dyn"} else None


def _bitwise(name: str, parameters: str, run: Callable[..., int]) -> None:
    _define(f"math.{name}", parameters.format("int"), "int", lambda *numbers: maths.as_int(run(*numbers)))
    _define(f"math.{name}", parameters.format("uint"), "uint", lambda *numbers: maths.as_uint(run(*numbers)))


for _name, _pick in (("math.greatest", max), ("math.least", min)):
    _define(_name, "number", _one_of_them, lambda number: number)
    _define(_name, "number number", _one_of_them, _pick)
    _define(_name, "list", _number_in_list, partial(maths.extreme, _name, _pick), len)
_define("math.ceil", "number", "double", partial(maths.rounded, math.ceil))
_define("math.floor", "number", "double", partial(maths.rounded, math.floor))
_define("math.trunc", "number", "double", partial(maths.rounded, math.trunc))
_define("math.round", "number", "double", partial(maths.rounded, maths.half_away_from_zero))
_define("math.abs", "int", "int", lambda number: checked_int(abs(number)))
_define("math.abs", "uint", "uint", Uint)
_define("math.abs", "double", "double", math.fabs)
_define("math.sign", "int", "int", maths.sign)
_define("math.sign", "uint", "uint", lambda number: Uint(maths.sign(number)))
_define("math.sign", "double", "double", maths.sign_of_double)
_define("math.sqrt", "number", "double", maths.square_root)
_define("math.isNaN", "number", "bool", math.isnan)
_define("math.isInf", "number", "bool", math.isinf)
_define("math.isFinite", "number", "bool", math.isfinite)
_bitwise("bitAnd", "{0} {0}", operator.and_)
_bitwise("bitOr", "{0} {0}", operator.or_)
_bitwise("bitXor", "{0} {0}", operator.xor)
_bitwise("bitNot", "{0}", operator.invert)
_bitwise("bitShiftLeft", "{0} int", maths.shift_left)
_bitwise("bitShiftRight", "{0} int", maths.shift_right)

# Time


def _count(unit: timedelta, span: timedelta) -> int:
    return _quotient(span // clock.MICROSECOND, unit // clock.MICROSECOND)


_define("timestamp", "string", "timestamp", clock.timestamp, _slow)
_define("timestamp", "number", "timestamp", lambda seconds: clock.EPOCH + timedelta(seconds=seconds), _slow)
_define("duration", "string", "duration", clock.duration, _slow)
_define("+", "timestamp duration", "timestamp", operator.add)
_define("+", "duration timestamp", "timestamp", operator.add)
_define("+", "duration duration", "duration", clock.add)
_define("-", "timestamp duration", "timestamp", operator.sub)
_define("-", "timestamp timestamp", "duration", clock.subtract)
_define("-", "duration duration", "duration", clock.subtract)
for _name in clock.CALENDAR_FIELDS:
    _define(f".{_name}", "timestamp string?", "int", partial(clock.calendar_field, _name), _slow)
for _unit in ("hours", "minutes", "seconds", "milliseconds"):
    _define(f".get{_unit.title()}", "duration", "int", partial(_count, timedelta(**{_unit: 1})), _slow)

NAMESPACES = {"cel"} | {name.partition(".")[0] for name in FUNCTIONS if "." in name[1:]}
