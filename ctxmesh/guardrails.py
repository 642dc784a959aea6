"""This module screens JSON values against a guardrail policy.

Patterns are RE2, which never backtracks. They run on UTF-8 bytes, so that a lone surrogate cannot hide what is around
it.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

import re2
from pydantic import ConfigDict, Field

from ctxmesh import patterns
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Shape

Stage = Literal["input", "output", "toolOutput"]
Reach = Literal["input", "output", "toolOutput", "all"]
Action = Literal["block", "redact", "auditOnly"]
Span = tuple[int, int]
Finder = Callable[[bytes], Iterator[Span]]

MAX_JSON_TEXT_DEPTH = 3
"""How many times over a string is unescaped, for JSON text within JSON text."""


class PatternRule(Shape):
    """Text to look for."""

    name: str = Field(pattern=patterns.RULE_NAME, max_length=63)
    """What events and redaction marks call this rule."""
    pattern: str = Field(min_length=1, max_length=4096)
    """A regular expression in RE2's syntax."""
    action: Action = "block"
    """What a match does: fail the run, replace the text, or only record an event."""
    applies_to: Reach = "all"
    """What is screened."""


class PiiDetectors(Shape):
    """Built-in detectors of personal data."""

    built_ins: list[Literal["email", "phone", "creditCard"]] = Field([], max_length=3)
    """The detectors to use."""
    action: Action = "redact"
    """What a match does: fail the run, replace the text, or only record an event."""
    applies_to: Reach = "all"
    """What is screened."""


class Policy(Shape):
    pattern_denylist: list[PatternRule] = Field([], max_length=64)
    """Patterns of your own."""
    pii_detectors: PiiDetectors = PiiDetectors()
    """Personal data to look for."""


@dataclass(frozen=True)
class Hit:
    """A rule that matched. It never holds the text, so it is safe to store and to show."""

    rule: str
    action: Action


@dataclass(frozen=True)
class Screening:
    value: Json
    """The value with its redactions, or None if it is blocked."""
    blocked: bool
    hits: list[Hit]


@dataclass(frozen=True)
class _Detector:
    hit: Hit
    reach: Reach
    find: Finder
    reads_numbers: bool = False


class Guardrails(Policy):
    """A policy in force. It travels as `guardrails.written()` and comes back by `Guardrails.parse`."""

    model_config = ConfigDict(validate_by_name=True)

    unavailable: str | None = None
    """The name of a policy that is missing or unsound. Everything is blocked in its place."""

    def applies_to(self, stage: Stage) -> bool:
        return self.unavailable is not None or any(each.reach in (stage, "all") for each in self._detectors)

    def is_cheap(self, size: int) -> bool:
        """Tell whether so many bytes of JSON are sure to be screened within a few milliseconds."""
        return size * len(self._detectors) <= 16_384

    def screen(self, value: Json, stage: Stage) -> Screening:
        if self.unavailable is not None:
            return Screening(None, True, [Hit(f"policy {self.unavailable} is missing or unsound", "block")])
        detectors = [each for each in self._detectors if each.reach in (stage, "all")]
        if not detectors:
            return Screening(value, False, [])
        screen = _Screen(detectors)
        screened = screen.value(value)
        blocked = any(hit.action == "block" for hit in screen.hits)
        return Screening(None if blocked else screened, blocked, list(screen.hits))

    @cached_property
    def _detectors(self) -> list[_Detector]:
        pii = self.pii_detectors
        return [
            *(
                _Detector(Hit(rule.name, rule.action), rule.applies_to, partial(_matches, rule.pattern))
                for rule in self.pattern_denylist
            ),
            *(
                _Detector(Hit(name, pii.action), pii.applies_to, _BUILT_INS[name], reads_numbers=name == "creditCard")
                for name in pii.built_ins
            ),
        ]


def pattern_fault(pattern: str) -> str | None:
    """Return why `pattern` cannot be used, if it cannot."""
    try:
        _compile(pattern)
    except re2.error as error:
        return f"is not a valid RE2 pattern: {error.args[0].decode(errors='replace')}"
    return None


class _Screen:
    """One pass over one value. Every rule sees the original text, so a redaction cannot hide a block."""

    def __init__(self, detectors: list[_Detector]) -> None:
        self.hits: dict[Hit, None] = {}
        self._detectors = detectors
        self._number_detectors = [each for each in detectors if each.reads_numbers]
        self._seen: dict[str, str] = {}

    def value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, list):
            return [self.value(each) for each in value]
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, int | float) and 10**12 <= abs(value) < 10**19 and value == int(value):
            digits = str(int(value))
            screened = self._text(digits, self._number_detectors)
            return value if screened == digits else screened
        return value

    def _object(self, value: dict[str, Json]) -> Json:
        screened: dict[str, Json] = {}
        for position, (key, each) in enumerate(value.items(), 1):
            name = self._string(key)
            while name in screened:  # two keys can be redacted to one
                name = f"{name}#{position}"
            screened[name] = self.value(each)
        return screened

    def _string(self, text: str) -> str:
        if text not in self._seen:
            self._seen[text] = self._text(text, self._detectors)
        return self._seen[text]

    def _text(self, text: str, detectors: list[_Detector]) -> str:
        data = text.encode("utf-8", "surrogatepass")
        cuts, escaped = [], _EscapedText(data) if b"\\" in data else None
        for detector in detectors:
            for start, end in escaped.find(detector.find) if escaped else detector.find(data):
                self.hits[detector.hit] = None
                if detector.hit.action != "redact":
                    break
                cuts.append((start, end, detector.hit.rule))
        return _redact(data, cuts) if cuts else text


class _EscapedText:
    """Text that may hold JSON, as tools' results do. There `\\n` and `\\u00e9` would hide a match, or cut it short."""

    def __init__(self, data: bytes, depth: int = MAX_JSON_TEXT_DEPTH) -> None:
        self._data = data
        plain = _ESCAPE.sub(lambda escape: _unescaped(escape[0]), data) if depth else data
        self._unescaped = _EscapedText(plain, depth - 1) if plain != data else None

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


def _redact(data: bytes, cuts: list[tuple[int, int, str]]) -> str:
    """Replace each cut with a mark. Cuts that overlap share one."""
    pieces, done = [], 0
    for start, end, rule in sorted(cuts):
        if start >= done:
            pieces += [data[done:start], f"[REDACTED:{rule}]".encode()]
        done = max(done, end)
    redacted = b"".join([*pieces, data[done:]])
    try:
        return redacted.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:  # RE2's \C matches one byte, and so can cut a character in two
        return redacted.decode(errors="replace")


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(pattern.encode("utf-8", "surrogatepass"), options)


def _matches(pattern: str, data: bytes) -> Iterator[Span]:
    for match in _compile(pattern).finditer(data):
        start, end = match.span()
        if start < end:
            yield start, end


def _cards(data: bytes) -> Iterator[Span]:
    """Yield the spans of card numbers, whole or in groups, also where other numbers stand beside them."""
    for start, end in _matches(r"\d(?:[ -]?\d){12,}", data):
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
_EMAIL = r"[\pL\pN._%+-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}"
_PHONE = r"\+[1-9](?:[ .()-]{0,2}\d){7,14}\b|(?:\(\d{2,4}\) ?|\b\d{3}[ .-])\d{3,4}[ .-]\d{4}\b"
_BUILT_INS: dict[str, Finder] = {
    "email": partial(_matches, _EMAIL),
    "phone": partial(_matches, _PHONE),
    "creditCard": _cards,
}
