"""This module finds the answer in the text that a model writes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ctxmesh import jsontext
from ctxmesh.engine.agents.invocation import schema_error
from ctxmesh.jsontext import Json

_THINK, _THOUGHT = "<think>", "</think>"
_LANGUAGE = re.compile(r"\A[A-Za-z]+\s")
MAX_CODE_FENCES = 8


def spoken(text: str) -> str:
    """Return the text without the reasoning that some models put first.

    As the text grows, the result only ever grows.
    """
    text = text.strip()
    if _THINK.startswith(text) or text.startswith(_THINK):
        return text.partition(_THOUGHT)[2].lstrip()
    return text


class Speech:
    """A text that arrives in pieces. What `add` returns for them adds up to `spoken` of the whole."""

    def __init__(self) -> None:
        self._held, self._has_begun = "", False

    def add(self, piece: str) -> str:
        self._held += piece
        ready = self._held.rstrip()
        if said := ready if self._has_begun else spoken(ready):
            self._held, self._has_begun = self._held[len(ready) :], True
        return said


def is_prose(schema: Json) -> bool:
    """Tell whether the schema asks for a string, which a model writes best as it is, and not as JSON."""
    return isinstance(schema, dict) and schema.get("type") == "string"


def structured(text: str, schema: Json) -> tuple[Json, str | None]:
    """Return the first reading of the text that fits the schema, or else the likeliest and what is wrong with it."""
    if is_prose(schema):  # a quotation or a code fence is part of the prose
        prose = next((each for each in _parsed([text]) if isinstance(each, str)), text)
        return prose, schema_error(schema, prose)
    # Some chat templates open the reasoning themselves, so that only its end is in the text.
    said = text.rpartition(_THOUGHT)[2]
    fenced = [_LANGUAGE.sub("", each) for each in said.split("```", 2 * MAX_CODE_FENCES)[1::2]]
    spans = [said[said.find(opening) : said.rfind(closing) + 1] for opening, closing in ("{}", "[]")]
    amid_prose = [(each,) for each in sorted(spans, key=len, reverse=True)]
    rejected = []
    for candidates in dict.fromkeys([(text,), (said,), tuple(fenced), *amid_prose]):
        readings = [(value, schema_error(schema, value)) for value in _parsed(candidates)]
        fitting = [value for value, fault in readings if fault is None]
        if any(each != fitting[0] for each in fitting):  # one of them may be only an example
            return text, "The output holds several different answers."
        if fitting:
            return fitting[0], None
        rejected += readings
    if schema_error(schema, text) is None:
        return text, None
    return rejected[0] if rejected else (text, "The output is not valid JSON.")


def _parsed(candidates: Iterable[str]) -> Iterator[Json]:
    for candidate in candidates:
        with suppress(jsontext.JsonError):
            yield jsontext.loads(candidate)
