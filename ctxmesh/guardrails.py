"""This module screens JSON values against a guardrail policy."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from pydantic import ConfigDict, Field

from ctxmesh import patterns
from ctxmesh.jsontext import Json
from ctxmesh.matching import BUILT_INS, EscapedText, Finder, matches
from ctxmesh.shapes import Shape

Stage = Literal["input", "output", "toolOutput"]
Reach = Literal["input", "output", "toolOutput", "all"]
Action = Literal["block", "redact", "auditOnly"]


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
                _Detector(Hit(rule.name, rule.action), rule.applies_to, partial(matches, rule.pattern))
                for rule in self.pattern_denylist
            ),
            *(
                _Detector(Hit(name, pii.action), pii.applies_to, BUILT_INS[name], reads_numbers=name == "creditCard")
                for name in pii.built_ins
            ),
        ]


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
        cuts, escaped = [], EscapedText(data) if b"\\" in data else None
        for detector in detectors:
            for start, end in escaped.find(detector.find) if escaped else detector.find(data):
                self.hits[detector.hit] = None
                if detector.hit.action != "redact":
                    break
                cuts.append((start, end, detector.hit.rule))
        return _redact(data, cuts) if cuts else text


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
