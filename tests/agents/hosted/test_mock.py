"""The provider `mock`, and the values that it makes up."""

import pytest
from pydantic import BaseModel

from apps.agents.hosted.samples import sample
from ctxmesh.engine.agents.invocation import schema_error
from tests.support.stage import step

MOCK = [{"provider": "mock"}]


class Node(BaseModel):
    name: str | None
    parent: "Node | None"
    children: list["Node"]


@pytest.mark.parametrize(
    "schema",
    [
        True,
        Node.model_json_schema(),
        {"type": "object", "required": ["unlisted"], "additionalProperties": {"type": "boolean"}},
        {"allOf": [{"properties": {"a": {"const": 1}}, "required": ["a"]}, {"required": ["b"]}]},
        {"oneOf": [{"type": "null"}, {"enum": ["a", "b"]}]},
        {"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": True},
        {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "null"}], "items": False},
        {"type": "array", "maxItems": 0},
        {"type": "string", "minLength": 30},
        {"type": "string", "maxLength": 2},
        {"type": "string", "pattern": r"^(ORD|INV)-[A-Z]{2}\d{4,}[^ ]?\.\w+$"},
        {"type": ["null", "integer"], "exclusiveMinimum": 10, "multipleOf": 5},
        {"type": "integer", "maximum": -3},
        {"type": "integer", "minimum": 2.5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    ],
)
def test_a_made_up_value_fits_its_schema(schema):
    assert schema_error(schema, sample(schema)) is None


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "array", "minItems": 10**9},
        {"type": "string", "pattern": "((a{9999}){9999}){9999}"},
        {"required": ["a"], "properties": {"a": {"$ref": "#"}}},
    ],
)
def test_a_schema_that_asks_for_too_much_gets_nothing(schema):
    assert sample(schema) is None


def test_the_mock_repeats_its_input_or_fits_the_schema_at_no_cost_and_its_turns_say_so(stage, host):
    host("bot", providers=MOCK)
    topic = {"type": "object", "properties": {"topic": {"enum": ["billing", "other"]}}}
    steps = [step("say", "bot", next="sort"), step("sort", "bot", outputSchema=topic)]
    run = stage.run(steps, "Hello", budget={"maxCostUsd": 1})
    said, _ = stage.children(run)
    assert (said["output"], run["output"], run["usage"]["costUsd"]) == ("Hello", {"topic": "billing"}, 0)
    [turn] = stage.api.get(f"/api/runs/{said['id']}/turns").json()["results"]
    assert (turn["provider"], turn["model"], turn["text"]) == ("mock", "mock", "Hello")


def test_the_mock_says_when_it_cannot_fit_a_schema(ask):
    error = ask(providers=MOCK, runtime={"outputSchema": {"type": "integer", "not": {"const": 1}}})["error"]
    assert "give it one under examples" in error["message"]
