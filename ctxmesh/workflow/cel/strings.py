"""These are the string functions whose rules differ from Python's. Positions count code points."""

import base64
import math
import re
from functools import lru_cache
from typing import Any

import re2

from ctxmesh.workflow.cel.limits import MAX_PATTERN_LENGTH, ExpressionError, Spender
from ctxmesh.workflow.cel.values import Value, kind_of, shown, whole

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DOUBLE = re.compile(r"[-+]?(([0-9]++(\.[0-9]*+)?|\.[0-9]++)(e[-+]?[0-9]++)?|inf|infinity|nan)", re.ASCII | re.I)
_TRUE, _FALSE = ("true", "True", "TRUE", "t", "1"), ("false", "False", "FALSE", "f", "0")
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_QUOTED = str.maketrans({plain: f"\\{code}" for plain, code in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)})

_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False
_RE2_OPTIONS.never_capture = True
_RE2_OPTIONS.max_mem = 1024 * 1024


def to_int(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ExpressionError(f"{shown(text)} is not an integer")
    return int(text)


def to_double(text: str) -> float:
    if not _DOUBLE.fullmatch(text):
        raise ExpressionError(f"{shown(text)} is not a number")
    return float(text)


def to_bool(text: str) -> bool:
    if text not in _TRUE + _FALSE:
        raise ExpressionError(f"{shown(text)} is not a boolean")
    return text in _TRUE


def from_double(number: float) -> str:
    """Return a number as text. JSON has one number type, so `2.0` reads as `2` does."""
    is_whole = isinstance(number, int) or (math.isfinite(number) and number.is_integer() and abs(number) < 1e21)
    return str(int(number)) if is_whole else repr(number)


def lower_ascii(text: str) -> str:
    return text.encode("utf-8", "surrogatepass").lower().decode("utf-8", "surrogatepass")


def upper_ascii(text: str) -> str:
    return text.encode("utf-8", "surrogatepass").upper().decode("utf-8", "surrogatepass")


def trim(text: str) -> str:
    return text.strip(_SPACES)


def char_at(text: str, position: float) -> str:
    start = _position(text, position)
    return text[start : start + 1]


def substring(text: str, start: float, end: float | None = None) -> str:
    first, last = _position(text, start), len(text) if end is None else _position(text, end)
    if first > last:
        raise ExpressionError(f"a substring cannot start at {first} and end at {last}")
    return text[first:last]


def index_of(text: str, part: str, start: float = 0) -> int:
    return text.find(part, _position(text, start))


def last_index_of(text: str, part: str, start: float | None = None) -> int:
    searched = text if start is None else text[: _position(text, start) + len(part)]
    found = searched[::-1].find(part[::-1])  # rfind can take quadratic time; find cannot
    return found if found < 0 else len(searched) - found - len(part)


def replace(text: str, old: str, new: str, limit: float = -1) -> str:
    return text.replace(old, new, whole(limit))


def split(text: str, separator: str, limit: float = -1) -> list[str]:
    """Split the text into at most `limit` parts, of which the last is the rest of the text."""
    count = whole(limit)
    if count == 0:
        return []
    if separator:
        return text.split(separator, count - 1 if count > 0 else -1)
    return [*text[: count - 1], text[count - 1 :]] if 0 < count < len(text) else list(text)


def join(parts: list[Value], separator: str = "") -> str:
    for part in parts:
        if type(part) is not str:
            raise ExpressionError(f"join() takes a list of strings, but this one holds {kind_of(part)}")
    return separator.join(parts)


def quote(text: str) -> str:
    return f'"{text.translate(_QUOTED)}"'


def from_base64(text: str) -> bytes:
    """Decode base64, with or without its padding."""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ExpressionError("the text is not base64") from None


def matches(text: str, pattern: str) -> bool:
    return regex(pattern).search(_utf8(text)) is not None


def find(text: str, pattern: str) -> str:
    found = regex(pattern).search(_utf8(text))
    return found[0].decode("utf-8", "replace") if found else ""


def find_all(meter: Spender, text: str, pattern: str, limit: float = -1) -> list[str]:
    """Return at most `limit` matches. An empty one does not count next to the last, or within a character."""
    compiled, data, most = regex(pattern), _utf8(text), whole(limit)
    matched: list[str] = []
    position, last_end = 0, -1
    while position <= len(data) and len(matched) != most and (found := compiled.search(data, position)):
        meter.spend(20 + len(data) // 4096)  # a search may read on to the end of the text
        start, end = found.span()
        is_within_character = start < len(data) and data[start] >> 6 == 0b10
        if end > start or not (start == last_end or is_within_character):
            matched.append(found[0].decode("utf-8", "replace"))
        position, last_end = max(end, start + 1), end
    return matched


@lru_cache(maxsize=64)
def regex(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_LENGTH:  # max_mem does not cover parsing, where one `\pL` takes kilobytes
        raise ExpressionError(f"a pattern is longer than the limit of {MAX_PATTERN_LENGTH:,} characters")
    try:
        return re2.compile(_utf8(pattern), _RE2_OPTIONS)
    except re2.error as error:
        reason = error.args[0].decode("utf-8", "replace")[:80]
        raise ExpressionError(f"{shown(pattern)} is not an RE2 pattern: {reason!r}") from None


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _position(text: str, position: float) -> int:
    if not 0 <= whole(position) <= len(text):
        raise ExpressionError(f"position {shown(position)} is outside a string of {len(text)} characters")
    return int(position)
