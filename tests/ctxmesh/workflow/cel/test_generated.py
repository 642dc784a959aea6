"""Properties over seeded random expressions."""

import copy
import json
import re
from collections import Counter
from random import Random

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_encoders, ext_lists, ext_math, ext_optional, ext_strings
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxmesh.schemas import mismatches
from ctxmesh.workflow.cel import ExpressionError
from ctxmesh.workflow.cel.schema_types import schema_type
from tests.support.compiling import faults, findings, step
from tests.support.expressions import EQUIVALENTS, SCHEMA, STANDARD, data, evaluate, expression

EXTENSIONS = [ext_bindings.ExtBindings(), ext_encoders.ExtEncoders(), ext_lists.ExtLists(), ext_math.ExtMath()]
EXTENSIONS += [ext_optional.ExtOptional(), ext_strings.ExtStrings()]
ORACLE = cel.NewEnv(variables={"input": cel.Type.DYN}, extensions=EXTENSIONS)
JSON_KINDS = ["bool", "int", "uint", "double", "string", "ints", "strings", "order"]
ABOUT_VALUES = re.compile(
    "division by zero|out of range|is outside|no such key|JSON number|whole number|empty list|is empty|NaN|inf"
)
FAILED = "failed"


def ours(source, value):
    try:
        return json.dumps(evaluate(source, value, SCHEMA), sort_keys=True)
    except ExpressionError:
        return FAILED


def googles(source, value):
    result = ORACLE.compile(source, disable_check=True).eval(data={"input": value})
    try:
        failed = result.type() == cel.Type.ERROR
        return FAILED if failed else json.dumps(result.plain_value(), sort_keys=True, allow_nan=False)
    except ValueError:
        return FAILED


def faults_of(source):
    return faults(step("only", input={"value": source}), inputSchema=SCHEMA)


@pytest.mark.parametrize("kind", JSON_KINDS)
def test_standard_cel_gives_what_googles_implementation_gives(kind):
    random, failed = Random(kind), Counter()
    for _ in range(300):
        source, value = expression(random, kind, 3), data(random)
        expected = googles(source, value)
        assert ours(source, value) == expected, (source, value)
        failed[expected == FAILED] += 1
    assert failed[False] > 100
    assert failed[True] > 0


@pytest.mark.parametrize(("short", "long"), EQUIVALENTS)
def test_what_googles_implementation_lacks_gives_what_a_longer_form_gives_there(short, long):
    random, results = Random(short), set()
    for _ in range(40):
        value, sources = data(random), [short, long]
        for hole, kind in sorted(set(re.findall(r"(<([a-z]+)\d>)", short))):
            part = f"({expression(random, kind, 1)})"
            sources = [source.replace(hole, part) for source in sources]
        assert faults_of(sources[0]) == []
        results.add(expected := googles(sources[1], value))
        assert ours(sources[0], value) == expected, (sources[0], value)
    assert len(results - {FAILED}) > 1


@pytest.mark.parametrize(
    "text", ["87660000h", "87660001h", "-87660001h", "315576000000.9s", "315576000001s", "9" * 30 + "h"]
)
def test_a_duration_has_the_range_that_it_has_in_googles_implementation(text):
    source = f"duration('{text}').getHours()"
    assert ours(source, {}) == googles(source, {})


@pytest.mark.parametrize("kind", STANDARD)
def test_a_well_typed_expression_passes_the_checker_and_meets_no_type_error(kind):
    random, errors = Random(kind), []
    for _ in range(150):
        source, value = expression(random, kind, 3, extended=True), data(random, loose_numbers=True)
        assert not mismatches(SCHEMA, value)
        assert findings(step("only", input={"value": source}), inputSchema=SCHEMA) == [] or "[(-3)]" in source
        try:
            evaluate(source, value, SCHEMA)
        except ExpressionError as error:
            errors.append((source, str(error)))
    assert [each for each in errors if not ABOUT_VALUES.search(each[1])] == []
    assert len(errors) < 100


def test_how_a_whole_number_is_written_never_changes_a_result():
    random = Random(1)
    for _ in range(500):
        source = expression(random, random.choice(JSON_KINDS), 3, extended=True)
        text = json.dumps(data(random))
        as_doubles, as_ints = json.loads(text, parse_int=float), json.loads(re.sub(r"\.0\b", "", text))
        results = [ours(source, value) for value in (as_doubles, as_ints)]
        first, second = (each if each == FAILED else json.loads(each) for each in results)
        assert first == second, (source, text)


def test_an_ill_typed_expression_gives_plain_json_or_an_expression_error_and_leaves_its_data_alone():
    random, refused = Random(2), 0
    for _ in range(1500):
        source = expression(random, random.choice(list(STANDARD)), 3, extended=True, mistakes=0.25)
        value = data(random, loose_numbers=True)
        before = copy.deepcopy(value)
        refused += bool(faults_of(source))
        assert "NaN" not in ours(source, value)
        assert value == before
    assert refused > 500


PIECES = [*"()[]{}.,:?!-+*/%<>='\"\\ \n\0\ud800é", "&&", "||", "==", " in ", "has(", ".map(x,", ".all(", "b'", "r'"]
PIECES += [
    "input",
    "steps",
    "only",
    "output",
    "error",
    "x",
    "null",
    "true",
    "1",
    "1u",
    "1e9",
    "0x",
    "size",
    "math.",
    "cel.bind(x,",
    "`a`",
    "int",
    "//",
]


def test_garbage_gives_faults_and_expression_errors_only():
    random, parsed = Random(3), 0
    for _ in range(4000):
        source = "".join(random.choices(PIECES, k=random.randint(0, 6)))
        found = faults_of(source)
        if any("not valid CEL" in fault for fault in found):
            assert ours(source, {}) == FAILED
        else:
            ours(source, data(random))
            parsed += 1
    assert parsed > 100


KEYWORDS = ["type", "properties", "items", "$ref", "$defs", "allOf", "anyOf", "enum", "const", "required", "a"]
KEYWORDS += ["additionalProperties", "prefixItems", "then"]
ANY_SCHEMA = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "object", "array", "number", "#", "#/$defs/a", "#/allOf/0", "#/type/x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(KEYWORDS), ANY_SCHEMA, max_size=4))
def test_any_object_can_stand_as_a_schema(schema):
    assert schema_type(schema).element().name()
    found = faults(step("only", input={"value": "[input.a.a, input[0].a, input.map(x, x)]"}), inputSchema=schema)
    assert all(fault.startswith(("spec.inputSchema", "spec.steps[0].input.value")) for fault in found)
