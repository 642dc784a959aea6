"""No error shows a regular expression."""

import json
from importlib import import_module
from typing import Annotated

import pytest
from pydantic import Field, create_model

from ctxmesh import patterns, schemacheck
from ctxmesh.errors import Refusal
from ctxmesh.shapes import Shape
from tests.support.platform import ROOT


def shapes(base=Shape):
    for each in base.__subclasses__():
        yield each
        yield from shapes(each)


def patterns_in(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "str" and "pattern" in schema:
            yield schema["pattern"]
        schema = list(schema.values())
    for each in schema if isinstance(schema, list | tuple) else ():
        yield from patterns_in(each)


def refusal(pattern):
    shape = create_model("Sample", __base__=Shape, name=Annotated[str, Field(pattern=pattern)])
    with pytest.raises(Refusal) as refused:
        shape.parse({"name": "\n"})
    return str(*refused.value.faults)


def test_every_pattern_of_every_shape_is_told_in_words():
    for package in ("apps", "ctxmesh", "ctxmesh_project"):
        for path in (ROOT / package).rglob("*.py"):
            if "Shape" in (source := path.read_text()) or "pattern=" in source:
                import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    ours = [each for each in shapes() if each.__name__ != "Sample"]
    used = {pattern: each for each in ours for pattern in patterns_in(each.__pydantic_core_schema__)}
    assert {patterns.STEP_NAME, patterns.QUANTITY, patterns.LABEL_KEY, patterns.SCOPE} < used.keys()
    for pattern, shape in used.items():
        assert pattern in patterns.IN_WORDS, f"{shape} has a pattern that needs words in ctxmesh/patterns.py"
        assert refusal(pattern) == f"name: should be {patterns.IN_WORDS[pattern]}"
        assert not set(refusal(pattern)) & set("^$[]\\*+")


def test_a_pattern_with_no_words_is_not_shown():
    assert refusal("^x+$") == "name: does not have the form that its field's pattern asks for"


@pytest.mark.parametrize(
    ("schema", "value", "words"),
    [
        ({"pattern": "^x+$"}, "y", "`pattern` asks for"),
        ({"not": {"pattern": "^x+$"}}, "x", "rules out"),
        ({"anyOf": [{"pattern": "^x+$"}, False]}, "y", "anyOf"),
        ({"propertyNames": {"pattern": "^x+$"}}, {"y": 1}, "the key 'y' is not allowed"),
        ({"patternProperties": {"^x+$": True}, "additionalProperties": False}, {"y": 1}, "'y' was unexpected"),
        ({"$anchor": "1"}, None, "`pattern` asks for"),
    ],
)
def test_a_json_schemas_pattern_is_not_shown(schema, value, words):
    in_schema, in_value = schemacheck.check(json.dumps(schema).encode(), json.dumps(value).encode())
    [(_, message)] = in_value or [in_schema]
    assert words in message
    assert "^" not in message
