"""Enums, unions and tuples, in the schemas that pydantic and zod emit for one and the same model.

zod_schemas.json holds what zod 4.6's `toJSONSchema` and zod-to-json-schema 3.25 wrote for the equivalent of `Report`.
"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.compiling import check, fields, step
from tests.support.expressions import evaluate


class Mood(StrEnum):
    HAPPY = "happy"
    SAD = "sad"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    bark: str
    weight: float


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Report(BaseModel):
    mood: Mood
    maybe: Literal["happy", "sad"] | None
    size: Literal[1, 2]
    moods: list[Mood]
    pet: Pet | None
    pets: list[Pet]
    pair: tuple[str, float]
    votes: dict[Mood, float]


SCHEMAS = {"pydantic": Report.model_json_schema()}
SCHEMAS |= json.loads(Path(__file__).with_name("zod_schemas.json").read_text(encoding="utf-8"))


def warnings(source, schema):
    verdict = check(step("only", input={"value": source}), inputSchema=schema)
    assert verdict.faults == []
    assert {warning.code for warning in verdict.warnings} <= {"doubtful_expression"}
    return [warning.message.removeprefix("spec.steps[0].input.value: ") for warning in verdict.warnings]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("input.mood == 'sadd'", "input.mood is never 'sadd' (did you mean 'sad'?)"),
        ("'angry' != input.maybe", "input.maybe is never 'angry' (it is one of 'happy', 'sad')"),
        ("input.mood in ['happy', 'sadd']", "input.mood is never 'sadd' (did you mean 'sad'?)"),
        ("'sadd' in input.moods", "an element of input.moods is never 'sadd' (did you mean 'sad'?)"),
        ("input.moods.exists(m, m == 'sadd')", "m is never 'sadd' (did you mean 'sad'?)"),
        ("input.size == 3", "input.size is never 3 (it is one of 1, 2)"),
        ("input.pet.kind == 'cats'", "input.pet.kind is never 'cats' (did you mean 'cat'?)"),
        ("input.pet.livs", "input.pet has no field 'livs' (did you mean 'lives'?)"),
        ("input.?pet.livs", "the value has no field 'livs' (did you mean 'lives'?)"),
        ("input.pets.map(p, p.lives == '9')", "'==' cannot compare int with string"),
        ("input.pet.kind == 'cat' && input.pet.bark == ''", "input.pet has no field 'bark' (it has 'kind', 'lives')"),
        ("input.pets.map(p, p.kind == 'dog' ? p.bark : p.bark)", "p has no field 'bark' (it has 'kind', 'lives')"),
        ("input.pets.all(p, p.kind != 'cat' || p.bark == '')", "p has no field 'bark' (it has 'kind', 'lives')"),
        ("input.pair[0] + 1", "'+' does not apply to string and int"),
        ("input.pair[2]", "input.pair has no position 2"),
        ("input.votes.sadd", "input.votes has no field 'sadd' (did you mean 'sad'?)"),
    ],
)
def test_a_mistake_draws_a_warning_and_no_fault(source, message):
    for name, schema in SCHEMAS.items():
        assert warnings(source, schema) == [message], name


@pytest.mark.parametrize(
    "source",
    [
        "input.mood == 'sad' && input.maybe != null && input.size == 2.0 && input.mood == input.maybe",
        "input.mood + '!' == 'sad!' && [input.size].sum() == 3 && input.?maybe.orValue('none') == 'none'",
        "(input.size > 1 ? input.mood : 'none') == 'none' && dyn(input.mood) == 'sadd'",
        "input.pet.lives > 1 || input.pet.bark.startsWith('w')",
        "input.pet.kind == 'cat' ? input.pet.lives : input.pet.weight",
        "(input.pet.kind == 'cat' && input.size > 1) ? 0 : input.pet.lives",
        "[input.pet.kind == 'cat' && true, input.pet.bark]",
        "input.pets.all(p, p.kind == 'cat' && input.pets.exists(p, p.bark == ''))",
        "input.pair[0] + string(input.pair[1] + 1) + input.pair[input.size]",
        "input.votes.sad > input.votes[input.mood]",
    ],
)
def test_what_is_right_draws_none(source):
    for name, schema in SCHEMAS.items():
        assert warnings(source, schema) == [], name


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_knowing_a_union_or_a_tuple_changes_no_result(schema):
    value = {"pet": {"kind": "dog", "weight": 7}, "pair": ["a", 7]}
    assert evaluate("[input.pet.weight / 2, input.pair[1] / 2]", value, schema) == [3, 3]


def test_a_failures_type_is_an_enum():
    verdict = check(step("a", onError="b"), step("b", input={"late": "error.type == 'timeot'"}))
    assert [warning.message for warning in verdict.warnings] == [
        "spec.steps[1].input.late: error.type is never 'timeot' (did you mean 'timeout'?)"
    ]


def test_a_duration_that_is_sure_to_fail_draws_a_warning():
    assert warnings("duration('1d')", None) == ["'1d' is not a duration such as '1h30m' or '2.5s'"]


def test_a_schema_that_repeats_a_large_union_is_read_only_so_far():
    union = {"oneOf": [fields(kind={"const": n}) for n in range(60)]}
    schema = fields(**{f"f{n}": {"$ref": "#/$defs/u"} for n in range(100)}) | {"$defs": {"u": union}}
    assert warnings(f"[{', '.join(f'input.f{n}.kind' for n in range(99))}, input.f99.other]", schema) == []
    assert warnings("input.f99.other", schema) == ["input.f99 has no field 'other' (it has 'kind')"]


def test_only_the_first_hundred_doubts_are_looked_for():
    doubtful = {f"k{n}": "input.mood == 'sadd'" for n in range(150)}
    assert len(check(step("only", input=doubtful), inputSchema=SCHEMAS["pydantic"]).warnings) == 100


def test_unions_that_multiply_are_left_unchecked():
    unions = [{"oneOf": [fields(**{f"a{n}": "string"}), fields(**{f"b{n}": "string"})]} for n in range(40)]
    assert warnings("input.other", {"allOf": unions}) == []
    assert warnings("input.other", {"allOf": unions[:3]}) != []
