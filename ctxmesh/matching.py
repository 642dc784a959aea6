"""This module finds what guardrails look for in a text: patterns and personal data, also behind JSON's escapes.

Patterns are RE2, which never backtracks. They run on UTF-8 bytes, so that a lone surrogate cannot hide what is around
it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import re2

Span = tuple[int, int]
Finder = Callable[[bytes], Iterator[Span]]

MAX_JSON_TEXT_DEPTH = 3
"""How many times over a string is unescaped, for JSON text within JSON text."""


def pattern_fault(pattern: str) -> str | None:
    """Return why `pattern` cannot be used, if it cannot."""
    try:
        _compile(pattern)
    except re2.error as error:
        return f"is not a valid RE2 pattern: {error.args[0].decode(errors='replace')}"
    return None


class EscapedText:
    """Text that may hold JSON, as tools' results do. There `\\n` and `\\u00e9` would hide a match, or cut it short."""

    def __init__(self, data: bytes, depth: int = MAX_JSON_TEXT_DEPTH) -> None:
        self._data = data
        plain = _ESCAPE.sub(lambda escape: _unescaped(escape[0]), data) if depth else data
        self._unescaped = EscapedText(plain, depth - 1) if plain != data else None

    def find(self, finder: Finder) -> Iterator[Span]:
        """Yield the matches in the text as it is written, and as it reads. None holds only part of an escape."""
        if self._unescaped is None:
            yield from finder(self._data)
            return
        for span in finder(self._data):
            yield self._locate(span, self._escapes[0])
        for span in self._unescaped.find(finder):
            yield self._locate(span, self._escapes[1])

    @cached_property
    def _escapes(self) -> tuple[list[Span], list[Span]]:
        """The span of each escape in this text, and that of its character in the unescaped text."""
        written, read, saved = [(0, 0)], [(0, 0)], 0
        for escape in _ESCAPE.finditer(self._data):
            start = escape.start() - saved
            saved += len(escape[0]) - len(_unescaped(escape[0]))
            written.append(escape.span())
            read.append((start, escape.end() - saved))
        return written, read

    def _locate(self, span: Span, escapes: list[Span]) -> Span:
        """Return where a span is in this text, given where the escapes are in the text that it was found in."""

        def origin(offset: int) -> Span:
            index = bisect_right(escapes, offset, key=lambda each: each[0]) - 1
            written, past = self._escapes[0][index], offset - escapes[index][1]
            return written if past < 0 else (written[1] + past, written[1] + past + 1)

        return origin(span[0])[0], origin(span[1] - 1)[1]


@lru_cache(maxsize=4096)
def _unescaped(escape: bytes) -> bytes:
    character: str = json.loads(b'"%b"' % escape)
    return character.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(pattern.encode("utf-8", "surrogatepass"), options)


def matches(pattern: str, data: bytes) -> Iterator[Span]:
    for match in _compile(pattern).finditer(data):
        start, end = match.span()
        if start < end:
            yield start, end


def _cards(data: bytes) -> Iterator[Span]:
    """Yield the spans of card numbers, whole or in groups, also where other numbers stand beside them."""
    for start, end in matches(r"\d(?:[\p{Zs}-]?\d){12,}", data):
        groups = list(_DIGITS.finditer(data, start, end))
        if start >= 2 and _DECIMAL_POINT.match(data, start - 2):
            del groups[0]
        for index, first in enumerate(groups):
            digits = b""
            for group in groups[index : index + 6]:
                if len(group[0]) < 3:
                    break
                digits += group[0]
                if _is_card(digits):
                    yield first.start(), group.end()


def _is_card(digits: bytes) -> bool:
    # Bank cards start with 2 to 6. That spares timestamps, of which one in ten would pass the Luhn check.
    if not (13 <= len(digits) <= 19 and digits[0] in b"23456"):
        return False
    luhn = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn) - len(luhn) * ord("0")) % 10 == 0


_ESCAPE = re.compile(rb'\\(?:["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4})')
_DIGITS = re.compile(rb"\d+")
_DECIMAL_POINT = re.compile(rb"\d\.")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_LETTERS = r"\pL\pM\x{200C}\x{200D}"  # many scripts spell words with combining marks and zero-width joiners
_EMAIL = rf"[{_LETTERS}\pN._%+-]+@[{_LETTERS}\pN-]+(?:\.[{_LETTERS}\pN-]+)*\.\pL[{_LETTERS}]+"
_PHONE = r"\+[1-9](?:[\p{Zs}.()-]{0,2}\d){7,14}\b|(?:\(\d{2,4}\)\p{Zs}?|\b\d{3}[\p{Zs}.-])\d{3,4}[\p{Zs}.-]\d{4}\b"
BUILT_INS: dict[str, Finder] = {
    "email": partial(matches, _EMAIL),
    "phone": partial(matches, _PHONE),
    "creditCard": _cards,
}
