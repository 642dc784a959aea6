import pytest

from ctxmesh.workflow.cel.parser import parse
from ctxmesh.workflow.cel.schema_types import schema_type
from ctxmesh.workflow.cel.typecheck import Variables, typecheck
from ctxmesh.workflow.cel.types import as_json
from tests.support.compiling import faults, fields, findings, step

SCHEMA = fields(
    topic="string",
    count="integer",
    score="number",
    tags={"type": "array", "items": {"type": "string"}},
    people={"type": "array", "items": fields(name="string")},
    anything={},
)


def messages(source, schema=SCHEMA):
    found = faults(step("two-words", input={"value": source}), inputSchema=schema)
    return [fault.removeprefix("spec.steps[0].input.value: ") for fault in found]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("input.topik", "input has no field 'topik' (did you mean 'topic'?)"),
        ("has(input['topik'])", "input has no field 'topik' (did you mean 'topic'?)"),
        ("input.people[0].zzz", "the value has no field 'zzz' (it has 'name')"),
        ("input.people.filter(p, p.nmae == '')", "p has no field 'nmae' (did you mean 'name'?)"),
        ("input.tags.first", "input.tags is of type list(string), so it has no field 'first'"),
        ("input.topic == 1", "'==' cannot compare string with int"),
        ("input.score > '1'", "'>' cannot compare double with string"),
        ("input.tags != [1]", "'!=' cannot compare list(string) with list(int)"),
        ("input.topic + input.count", "'+' does not apply to string and int"),
        ("input.count in input.tags", "'in' does not apply to int and list(string)"),
        ("'a' in input.topic", "'in' does not apply to string and string"),
        ("!input.count", "'!' does not apply to int"),
        ("input.count && true", "each side of '&&' must be a bool, not int"),
        ("input.topic ? 1 : 2", "the condition before '?' must be a bool, not string"),
        ("input.tags.all(t, t)", "the condition of all() must be a bool, not string"),
        ("input.count.map(x, x)", "map() needs a list or a map, not int"),
        ("input.tags[true]", "a list's index must be an int, not bool"),
        ("input.count.startsWith('1')", "there is no method int.startsWith(string)"),
        ("input.topic.startswith('a')", "unknown function 'startswith' (did you mean 'startsWith'?)"),
        ("trim(input.topic)", "trim is a method: write x.trim(…)"),
        ("inptu.topic", "unknown variable 'inptu' (did you mean 'input'?)"),
        ("billing", "unknown variable 'billing' (text needs quotes inside CEL)"),
        ("steps.two-1", """there is no step 'two' (write a name with a hyphen as steps["two-words"])"""),
        ("input.count = 1", "is not valid CEL: unexpected '= 1' at character 13 (compare with '==')"),
        ("hello world", "is not valid CEL: unexpected 'world' at character 7 (text needs quotes inside CEL)"),
        ("input.?topik", "input has no field 'topik' (did you mean 'topic'?)"),
        ("input.people[?0].nmae", "the value has no field 'nmae' (did you mean 'name'?)"),
        ("input.?count > 1", "'>' cannot compare optional(int) with int (take an optional's value with orValue())"),
        ("input.?count.orValue(0) + 'a'", "'+' does not apply to int and string"),
        ("input.count.orValue(0)", "there is no method int.orValue(int)"),
        ("input.?topic.optMap(t, t.size()).value() + 'a'", "'+' does not apply to int and string"),
        ("[?input.count]", "an entry marked '?' must be an optional, such as a.?b, not int"),
        ("cel.bind(p, input.people[0], p.nmae)", "p has no field 'nmae' (did you mean 'name'?)"),
        ("[cel.bind(n, 1, n), n]", "unknown variable 'n' (text needs quotes inside CEL)"),
        ("input.tags.all(i, t, i == t)", "'==' cannot compare int with string"),
        ("input.tags.transformMap(i, t, t)[0] + 1", "'+' does not apply to string and int"),
        ("input.tags.transformMapEntry(i, t, t)", "the result of transformMapEntry() must be a map, not string"),
        ("input.people.sortBy(p, p)", "sortBy() cannot order by map"),
        ("input.people.sort()", "there is no method list(map).sort()"),
        ("[input.tags].flatten().distinct()[0] + 1", "'+' does not apply to string and int"),
        ("sets.contains(input.tags, [1])", "there is no function sets.contains(list(string), list(int))"),
        ("math.greatest(1, 2, input.topic)", "there is no function math.greatest(int, string)"),
        ("math.abs(1, 2)", "there is no function math.abs(int, int)"),
        ("math.flor(1.5)", "unknown function 'math.flor' (did you mean 'math.floor'?)"),
        ("'%d'.format([input.topic])", "format() cannot write a value of type string with %d"),
        ("'%s %s'.format([1])", "format() needs a value for each clause: it has 1 for 2"),
        ("'%5d'.format(input.tags)", "format() has no clause '%5'; use %s, %d, %f, %.2f, %e, %x, %X, %o, %b or %%"),
        ("input.tags.all(t, t, true)", "is not valid CEL: all() takes a name and an expression, as in all(x, x > 0)"),
        ("input.", "is not valid CEL: it ends too soon"),
        ("has(input)", "is not valid CEL: has() takes one field, as in has(input.name)"),
    ],
)
def test_a_fault_names_the_types_or_the_likely_name(source, message):
    assert messages(source) == [message]


def test_every_fault_of_an_expression_is_named_once():
    assert len(messages("input.topik + input.topik == 1 && input.count > 'a'")) == 2


@pytest.mark.parametrize(
    "source",
    [
        "input.count == 1.5 && input.score > 1 && input.score % 2 == 0",
        "input.count != null && null == input.tags && input.people[0] != null",
        "input.anything.at.all[0] + 1 > input.anything.size()",
        "input[input.topic]",
        "input.count > 0 ? 'some' : 0",
        "[1, 'a', null]",
        "'zzz' in input",
        "dyn(input.topic) == 1",
        "type(input.anything) == string",
        "{'a': 1}.b",
    ],
)
def test_what_breaks_no_rule_passes(source):
    assert messages(source) == []


def test_an_optional_step_needs_no_other_guard():
    def reading(source):
        first = step("first", branches=[{"when": "true", "to": "a"}], default="b")
        return findings(first, step("a", next="last"), step("b", next="last"), step("last", input={"n": source}))

    assert reading("steps.?a.output.n.orValue(steps.b.output.n)") == []
    assert reading("steps.a.output.?n.orValue(0)") == ["step_may_not_have_run"]


def test_a_result_has_the_type_that_it_is_stored_as():
    source = "{'at': [timestamp(0)], 'n': input.?count, 'either': true ? {'u': 1u} : {'u': 2u}}"
    stored = as_json(typecheck(parse(source), Variables(schema_type(SCHEMA), {})).type)
    assert [stored.field("at").name(), stored.field("n").name()] == ["list(string)", "int"]
    assert (stored.field("either").field("u").name(), stored.field("other")) == ("int", None)


A = fields(a="string")
TREE = fields(a="string", child={"$ref": "#"})
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(8)} | {"d8": A}


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        (A | {"additionalProperties": False}, "input.a", "input.b"),
        ({"properties": A["properties"]}, "input.a", "input.b"),
        (A | {"additionalProperties": True}, "input.b.c", "input.a + 1"),
        (A | {"additionalProperties": {}}, "input.b.c", "input.a + 1"),
        (A | {"additionalProperties": {"type": "integer"}}, "input.b + 1", "input.b + 'a'"),
        (A | {"patternProperties": {"^x": {}}}, "input.x1", "input.a + 1"),
        ({"type": "object"}, "input.b.c", "input + 1"),
        ({"allOf": [A, fields(b="integer")]}, "input.a + string(input.b + 1)", "input.c"),
        (A | {"oneOf": [fields(b="integer"), fields(c="integer")]}, "input.b + input.c", "input.d"),
        (A | {"if": {"required": ["a"]}, "then": fields(b="integer")}, "input.b", "input.c"),
        ({"anyOf": [A, {"type": "null"}]}, "input.a", "input.b"),
        (fields(a={"type": ["string", "null"]}), "input.a + 'a'", "input.a + 1"),
        (fields(a={"type": ["string", "integer"]}), "[input.a + 1, input.a + 'a']", "input.b"),
        (fields(a={"enum": ["x", "y"]}), "input.a == 'x'", "input.a == 1"),
        ({"type": "array", "prefixItems": [{}], "items": A}, "input[0] + 1", "input.a"),
        (TREE, "input.child.child.child.a", "input.child.child.child.b"),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": A}}, "input.a", "input.b"),
        ({"$ref": "#/$defs/d0", "$defs": DOUBLING}, "input.a", "input.b"),
    ],
)
def test_a_schema_decides_which_fields_there_are(schema, accepted, refused):
    assert messages(accepted, schema) == []
    assert len(messages(refused, schema)) == 1


@pytest.mark.parametrize("schema", [None, {}, {"$ref": "#"}, {"anyOf": [A, {"type": "array"}]}])
def test_a_schema_that_settles_nothing_is_dynamic(schema):
    assert messages("input.b[0].c + 1", schema) == []
