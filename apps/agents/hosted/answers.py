"""This module finds the answer in the text that a model writes."""

import re
from collections.abc import Iterator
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


def structured(text: str, schema: Json) -> tuple[Json, str | None]:
    """Return the first reading of the text that fits the schema, or else the likeliest and what is wrong with it."""
    readings = [(value, schema_error(schema, value)) for value in (*_json_in(text), text)]
    if fitting := next((each for each in readings if each[1] is None), None):
        return fitting
    return readings[0] if len(readings) > 1 else (text, "The output is not valid JSON.")


def _json_in(text: str) -> Iterator[Json]:
    # Some chat templates open the reasoning themselves, so that only its end is in the text.
    said = text.rpartition(_THOUGHT)[2]
    fenced = [_LANGUAGE.sub("", each) for each in said.split("```", 2 * MAX_CODE_FENCES)[1::2]]
    amid_prose = [said[said.find(opening) : said.rfind(closing) + 1] for opening, closing in ("{}", "[]")]
    for candidate in dict.fromkeys([text, said, *fenced, *sorted(amid_prose, key=len, reverse=True)]):
        with suppress(jsontext.JsonError):
            yield jsontext.loads(candidate)
