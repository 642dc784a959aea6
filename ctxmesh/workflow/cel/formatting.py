"""This module implements `format`, and says beforehand whether a template fits its values."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxmesh.workflow.cel import clock, strings
from ctxmesh.workflow.cel.limits import ExpressionError, Spender
from ctxmesh.workflow.cel.values import KINDS, NUMBERS, Value, check_compared_depth, keys_of, kind_of, whole

MAX_PRECISION = 1000
_CLAUSE = re.compile(r"%(?:%|(?:\.([0-9]{1,9}))?(.?))", re.S)
_TAKES = {
    "s": set(KINDS.values()) - {"optional_type"},
    **dict.fromkeys("dfeo", NUMBERS),
    **dict.fromkeys("xX", NUMBERS | {"string", "bytes"}),
    "b": NUMBERS | {"bool"},
}


@dataclass(frozen=True)
class _Clause:
    verb: str
    precision: int


def check_template(template: str, kinds: Sequence[str] | None) -> None:
    """Raise `ExpressionError` unless the template fits values of these kinds. None stands for a list not yet known."""
    clauses = [piece for piece in _pieces(template) if isinstance(piece, _Clause)]
    if kinds is None:
        return
    if len(clauses) != len(kinds):
        raise ExpressionError(f"format() needs a value for each clause: it has {len(kinds)} for {len(clauses)}")
    for clause, kind in zip(clauses, kinds, strict=True):
        _check_kind(clause.verb, kind)


def format_text(meter: Spender, template: str, values: list[Value]) -> str:
    meter.spend(8 + len(template) // 16)
    made, used = [], 0
    for piece in _pieces(template):
        meter.spend(4)
        if isinstance(piece, str):
            made.append(piece)
            continue
        if used == len(values):
            raise ExpressionError(f"format() has more clauses than its {len(values)} values")
        made.append(_formatted(piece, values[used], meter))
        meter.spend(len(made[-1]) // 16)
        used += 1
    return "".join(made)


def _pieces(template: str) -> Iterator[str | _Clause]:
    end = 0
    for found in _CLAUSE.finditer(template):
        yield template[end : found.start()]
        end, precision, verb = found.end(), int(found[1] or 6), found[2]
        if verb is None:
            yield "%"
        elif verb not in _TAKES:
            raise ExpressionError(
                f"format() has no clause {found[0]!r}; use %s, %d, %f, %.2f, %e, %x, %X, %o, %b or %%"
            )
        elif precision > MAX_PRECISION:
            raise ExpressionError(f"the precision in {found[0]!r} is more than the limit of {MAX_PRECISION:,}")
        else:
            yield _Clause(verb, precision)
    yield template[end:]


def _check_kind(verb: str, kind: str) -> None:
    if kind != "dyn" and kind not in _TAKES[verb]:
        raise ExpressionError(f"format() cannot write a value of type {kind} with %{verb}")


def _formatted(clause: _Clause, value: Value, meter: Spender) -> str:
    verb = clause.verb
    _check_kind(verb, kind_of(value))
    if verb in "sd":
        return _plain(value, meter)
    if verb in "fe":
        return format(value, f".{clause.precision}{verb}") if math.isfinite(value) else _plain(value, meter)
    if isinstance(value, str | bytes):
        digits = (value.encode() if isinstance(value, str) else value).hex()
        return digits.upper() if verb == "X" else digits
    return format(whole(value), verb)


def _plain(value: Value, meter: Spender, depth: int = 0) -> str:
    """Return a value as `%s` writes it. Each level pays for its text, as a value can hold one list many times over."""
    check_compared_depth(depth)
    if type(value) is list:
        text = f"[{', '.join([_plain(each, meter, depth + 1) for each in value])}]"
    elif type(value) is dict:
        keys = [_plain(key, meter) for key in keys_of(value)]
        entries = sorted(zip(keys, [_plain(each, meter, depth + 1) for each in value.values()], strict=True))
        text = f"{{{', '.join(map(': '.join, entries))}}}"
    else:
        text = _scalar(value)
    meter.spend(4 + len(text) // 16)
    return text


def _scalar(value: Value) -> str:
    kind = kind_of(value)
    _check_kind("s", kind)
    match kind:
        case "null_type":
            return "null"
        case "bool":
            return "true" if value else "false"
        case "double" if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case "int" | "uint" | "double":
            return strings.from_double(value)
        case "bytes":
            return str(value, "utf-8", "replace")
        case "timestamp":
            return clock.timestamp_text(value)
        case "duration":
            return clock.duration_text(value)
        case "type":
            return str(value.name)
    return str(value)
