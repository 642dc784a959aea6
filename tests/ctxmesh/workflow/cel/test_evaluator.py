import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxmesh.workflow.cel import Evaluator, ExpressionError, Scope, limits
from tests.support.compiling import fields, spec, step
from tests.support.expressions import evaluate

SCHEMA = fields(
    count="integer",
    score="number",
    maybe={"anyOf": [{"type": "number"}, {"type": "null"}]},
    scores={"type": "array", "items": {"type": "number"}},
    left=fields(x="number"),
    right=fields(x="number"),
    loose={},
)
DATA = {"count": 7.0, "score": 7, "maybe": 7, "scores": [3, 4], "left": {"x": 7}, "right": {"x": 9}, "loose": 7}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("7 / 2", "3"),
        ("-7 / 2", "-3"),
        ("7 / 2.0", "3.5"),
        ("input.loose / 2", "3"),
        ("input.count / 2", "3"),
        ("input.score / 2", "3.5"),
        ("input['score'] / 2", "3.5"),
        ("input.maybe / 2", "3.5"),
        ("input.scores.map(s, s / 2)", "[1.5, 2.0]"),
        ("input.scores.sum() / 2", "3.5"),
        ("(false ? [] : input.scores)[0] / 2", "1.5"),
        ("(input.scores + [1])[0] / 2", "1.5"),
        ("input.?scores.orValue([0])[0] / 2", "1.5"),
        ("input.?left.orValue({'x': 0}).x / 2", "3.5"),
        ("([0.5] + [7])[1] / 2", "3"),
        ("string(input.scores.filter(s, false).map(s, duration('1s')).sum() + duration('1s'))", '"1s"'),
        ("(true ? input.left : input.right).x / 2", "3.5"),
        ("[input.score, 'a'][0] / 2", "3.5"),
        ("input.?score.orValue(0) / 2", "3.5"),
        ("input.?left.x.orValue(0) / 2", "3.5"),
        ("input.?count.orValue(0.5) / 2", "3"),
        ("input.scores.first().orValue(0) / 2", "1.5"),
        ("cel.bind(s, input.scores, s.reverse()[1] / 2)", "1.5"),
        ("input.left.transformMap(k, v, v / 2)", '{"x": 3.5}'),
        ("math.least(input.scores) / 2", "1.5"),
        ("'%d %s %.1f %x'.format([input.score, 0.1 + 0.2, input.count, 255.0])", '"7 0.30000000000000004 7.0 ff"'),
        ("input.score % 2", "1.0"),
        ("input.score", "7"),
        ("{'passed': input.score}", '{"passed": 7}'),
        ("input.loose > 0.5 && input.loose == 7.0 && 7.0 in [input.loose]", "true"),
        ("[string(input.score), string(7.0), string(0.5)]", '["7", "7", "0.5"]'),
    ],
)
def test_numbers_follow_their_schema(source, text):
    assert json.dumps(evaluate(source, DATA, SCHEMA)) == text


def test_a_large_whole_number_is_passed_on_and_compared_exactly():
    value = {"score": 2**53 + 1}
    assert evaluate("[input.score, input.score == 9007199254740992]", value, SCHEMA) == [2**53 + 1, False]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[true] + [1 == 2]", [True, False]),
        ("string(true)", "true"),
        ("[1 != null, {} != null, null == null, true == 1, 1 in [true]]", [True, True, True, False, False]),
        ("!has(input.missing) && !has(input.nothing.deeper) && has(input['a-b'])", True),
        ("{1: 'int', true: 'bool'}[true]", "bool"),
        ("{true: 1}.map(key, key)", [True]),
        ("input.missing || true", True),
        ("input['a-b'] + '!'", "\0\ud800!"),
        ("input['a-b'].upperAscii().matches('^\\\\x00')", True),
        ("'''two\nlines''' // and a comment", "two\nlines"),
        ("'Éa-B'.lowerAscii().split('-')", ["Éa", "b"]),
        ("'abc'.split('', 2) + 'a,b'.split(',', 0)", ["a", "bc"]),
        ("['abcabc'.lastIndexOf('bc'), 'abcabc'.lastIndexOf('bc', 3), 'abc'.lastIndexOf('x')]", [4, 1, -1]),
        ("'aaa'.replace('a', 'b', 2) + 'order 42'.find('[0-9]+')", "bba42"),
        ("[[2, 1.5].min(), ['a', 'b'].max(), [].sum()]", [1.5, "b", 0]),
        ("timestamp('2030-01-01T01:00:00.50+01:00') + duration('1m')", "2030-01-01T00:01:00.5Z"),
        ("timestamp('2030-07-01T00:00:00Z').getHours('Europe/Paris')", 2),
        ("[duration('1h0.25s'), duration('0'), b'\\xff', 1u, type('')]", ["3600.25s", "0s", "/w==", 1, "string"]),
        ("[input.?missing, input.?nothing, input.nothing.?deeper, optional.of(b'a')]", [None, None, None, "YQ=="]),
        ("[input.?nothing.orValue(1), input.?nothing.deeper.orValue(1), [[0]][?0][1].orValue(1)]", [None, 1, 1]),
        ("[has(input.`a-b`), input.?`a.b`.hasValue(), true ?.5 : 1]", [True, False, 0.5]),
        ("[1, 1.0, true, 1u, [1], [1.0], {'a': 1}, {'a': true}].distinct()", [1, True, [1], {"a": 1}, {"a": True}]),
        ("sets.contains([0.0 / 0.0], [0.0 / 0.0]) || [true].indexOf(1) == 0", False),
        ("['b1', 'a', 'b0'].sortBy(s, s.size()) + [2, 1.5].sort()", ["a", "b1", "b0", 1.5, 2]),
        ("[[1, [2, [3]]].flatten(2), [[1]].flatten(0), [[1]].flatten(1e18)]", [[1, 2, 3], [[1]], [1]]),
        ("['aéab'.findAll('a*'), '1 22 3'.findAll('[0-9]+', 2)]", [["a", "a", ""], ["1", "22"]]),
        ("[duration('1m'), duration('1s')].sum()", "61s"),
        ("[math.round(-2.5), math.round(0.49999999999999994), math.ceil(1)]", [-3.0, 0.0, 1.0]),
        ("['ab'].map(sets, sets.contains('a') && sets.contains([1], []))", [True]),
        ("(" * 1000 + "1" + ")" * 1000, 1),
        (" || ".join(["1 == 2"] * 400), False),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_results_are_plain_json(source, expected):
    result = evaluate(source, {"nothing": None, "a-b": "\0\ud800"})
    assert repr(result) == repr(expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("input.missing", "no such key: 'missing'"),
        ("input.word.size.x", "type string has no field 'size'"),
        ("input.word > 1", "'>' cannot compare string with int"),
        ("input.word ? 1 : 2", "must be a bool, not string"),
        ("true + 1", "'+' does not apply to bool and int"),
        ("steps.only.output", "step 'only' has not run"),
        ("[1][-1]", "index -1 is outside a list of 1"),
        ("1 / 0", "division by zero"),
        ("1.0 / 0.0", "not a JSON number"),
        ("{1: 2}", "keys are not all strings"),
        ("{'a': 1, 'a': 2}", "same key twice"),
        ("9223372036854775807 + 1", "out of range for an int"),
        ("int('1_000')", "not an integer"),
        ("'a'.matches('(?=a)')", "not an RE2 pattern"),
        ("timestamp('now')", "not a timestamp"),
        ("timestamp(0).getHours('Europe')", "not a time zone"),
        ("timestamp('9999-12-31T00:00:00Z') + duration('48h')", "out of range"),
        ("duration('" + "a" * 90 + "!')", "not a duration"),
        ("duration('87660001h')", "out of range for a duration"),
        ("duration('2000000h') + duration('2000000h')", "out of range for a computed duration"),
        ("timestamp('2400-01-01T00:00:00Z') - timestamp(0)", "out of range for a computed duration"),
        ("input.?missing.value()", "the optional is empty"),
        ("input.word.orValue(1)", "an optional is needed, such as a.?b, not string"),
        ("input.word.?x", "string cannot be indexed by string"),
        ("cel.bind(x, input.missing, x + 1)", "no such key: 'missing'"),
        ("[1, 'a'].sort()", "cannot order a list of int and string"),
        ("input.sortBy(k, k)", "sortBy() needs a list, not map"),
        ("[1].transformMapEntry(i, v, input.word)", "must be a map, not string"),
        ("'%d'.format([input.word])", "cannot write a value of type string with %d"),
        ("(input.word + '%s').format([])", "more clauses than its 0 values"),
        ("base64.decode('é')", "not base64"),
        ("'" + "\\\\" * 1000, "is the string closed?"),
        ("'\\d'", "cannot follow a backslash"),
    ],
    ids=lambda value: value[:40],
)
def test_an_error_says_what_went_wrong(source, message):
    with pytest.raises(ExpressionError) as raised:
        evaluate(source, {"word": "a"})
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("input.list.map(a, input.list.map(b, input.list)).size()", "units of work"),
        ("input.list.all(a, input.list == input.list) || true", "units of work"),
        ("input.list.exists(a, input.list.exists(b, 1 / 0 > 1))", "units of work"),
        ("input.text.replace('a', input.text)", "units of work"),
        ("input.list.map(a, input.text).join()", "units of work"),
        ("[input.text]" + ".map(a, a + a)" * 40, "units of work"),
        ("[1]" + ".map(a, [a, a])" * 60 + ".all(a, a == a)", "units of work"),
        ("input.text.matches('a[ab]{500}c')", "units of work"),
        ("lists.range(1000000000000)", "units of work"),
        ("input.list.map(a, input.list).flatten()", "units of work"),
        ("input.list.all(i, a, input.list.all(j, b, true))", "units of work"),
        ("input.list.transformMapEntry(i, a, input.list.transformMap(j, b, b))", "units of work"),
        ("cel.bind(unused, lists.range(1000000), 1)", "units of work"),
        ("cel.bind(a, input.text, " + "cel.bind(a, a + a, " * 40 + "a" + ")" * 41, "units of work"),
        ("input.text.findAll('a')", "units of work"),
        ("[1]" + ".map(a, [a, a])" * 60 + ".distinct()", "units of work"),
        ("'%s'.format([1]" + ".map(a, [a, a])" * 60 + ")", "units of work"),
        *(
            (f"input.list.map(a, {work}).size()", "units of work")
            for work in (
                *("input.list.sort()", "input.list.sortBy(b, b)", "input.list.isSorted()", "input.list.reverse()"),
                *("input.list.slice(0, 999)", "input.list.indexOf(-1)", "sets.intersects(input.list, [])"),
                *("math.greatest(input.list)", "'%x'.format([input.text])", "strings.quote(input.text)"),
                *("input.text.reverse()", "base64.decode(input.text)", "'%.1000f%.1000f'.format([1, 1])"),
            )
        ),
        ("'a'.matches(input.text)", "1,024 characters"),
        ("input.list.map(a, input.text)", "4 MiB"),
        ("[1]" + ".map(a, [[[[[[[[[[a]]]]]]]]]])" * 100, "100 levels"),
        ("[1]" + ".map(a, [[[[[[[[[[a]]]]]]]]]])" * 100 + ".all(a, a == a)", "100 levels"),
        ("!" * 4000 + "true", "128 levels"),
    ],
    ids=lambda value: value[:40],
)
def test_a_costly_expression_stops_at_a_limit(source, limit, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNITS", 100_000)
    with pytest.raises(ExpressionError, match=f"limit of .*{limit}"):
        evaluate(source, {"list": list(range(1000)), "text": "a" * 100_000})


def test_the_clock_stops_work_that_steps_undercount(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CPU_SECONDS", 0.001)
    with pytest.raises(ExpressionError, match="seconds"):
        evaluate("input.map(x, x * 2)", list(range(100_000)))


def test_long_integers_count_toward_the_size_of_a_result():
    with pytest.raises(ExpressionError, match="its result is larger"):
        evaluate("input.rows.map(row, input.id)", {"id": 10**4000, "rows": [0] * 10_000})


def test_a_large_result_is_not_cheap():
    scope = Scope(dict, {}, {}, None, None, limits.Meter(only_cheap=True))
    with pytest.raises(limits.NotCheap):
        Evaluator(spec(step("a")), {}).evaluate("cel.bind(row, lists.range(1000), row.map(each, row))", scope)


def test_an_ordinary_pass_over_a_long_list_is_within_the_limits():
    assert evaluate("input.filter(x, x % 2 == 0).map(x, {'id': x}).size()", list(range(100_000))) == 50_000


def test_sets_of_thousands_are_within_the_limits():
    assert evaluate("sets.equivalent(input, input.reverse().distinct())", list(range(20_000))) is True


def test_an_expression_at_the_depth_limit_has_stack_to_spare():
    def from_depth(frames):
        return from_depth(frames - 1) if frames else evaluate("[1]" + ".map(a, a)" * 126)

    assert from_depth(200) == [1]


class TestScope:
    evaluator = Evaluator(spec(step("a"), step("b"), step("two-words")), {})

    def test_only_what_is_read_is_loaded_and_only_once(self):
        loads = []

        def loader(name, value):
            return lambda: loads.append(name) or value

        scope = Scope(loader("input", {}), {name: loader(name, {"n": 1}) for name in ("a", "b")})
        source = "has(steps.b.output) && 'b' in steps ? [1, 2].map(x, x + steps.a.output.n) : input.n"
        assert self.evaluator.evaluate(source, scope) == [2, 3]
        assert loads == ["a"]

    def test_data_beside_what_is_read_is_not_looked_at(self):
        scope = Scope(lambda: {"tenant": "t", "items": object()}, {})
        assert self.evaluator.evaluate("input.tenant + '!'", scope) == "t!"

    @pytest.mark.parametrize("source", ["input.a", "size(input) > 0 || true", "[1].all(x, steps.a.output)", "steps"])
    def test_a_loaders_exception_passes_through(self, source):
        def broken():
            raise ValueError("the database is away")

        with pytest.raises(ValueError, match="the database is away"):
            self.evaluator.evaluate(source, Scope(broken, {"a": broken}))

    @pytest.mark.parametrize(
        ("source", "expected"),
        [
            ("[has(steps.a), has(steps.a.output), has(steps.a.output.n), 'a' in steps]", [False] * 4),
            ("[has(steps['two-words'].output.n), has(steps['two-words'].output.m)]", [True, False]),
            ("steps['two-' + 'words'].output.n", 1),
            (
                "[steps.?a.output.n.orValue(0), steps[?'two-' + 'words'].output.n, steps.`two-words`.output.n]",
                [0, 1, 1],
            ),
            ("steps", {"two-words": {"output": {"n": 1}}}),
            ("[error == null, has(error.type)]", [True, False]),
            ("[{'a': 5}].map(steps, steps.a)", [5]),
        ],
    )
    def test_steps_and_error_can_be_tested_for(self, source, expected):
        assert self.evaluator.evaluate(source, Scope(dict, {"two-words": lambda: {"n": 1}})) == expected

    def test_threads_share_an_evaluator(self):
        def run(number):
            scope = Scope(lambda: number, {})
            return self.evaluator.evaluate("[1, 2, 3].map(x, [x].map(y, y * input)[0]).sum()", scope)

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(run, range(2000))) == [6 * number for number in range(2000)]


def test_an_item_takes_its_type_from_its_own_map():
    lists = fields(ints={"type": "array", "items": {"type": "integer"}}, doubles=SCHEMA["properties"]["scores"])
    maps = [step(name, map={"over": f"input.{name}", "as": "x", "do": "body"}) for name in ("ints", "doubles")]
    evaluator = Evaluator(spec(*maps, step("body"), inputSchema=lists), {})

    def halves(name):
        return evaluator.evaluate("[x / 2, steps.x.output / 2]", Scope(dict, {}, items={"x": lambda: 7}, map_step=name))

    assert (halves("ints"), halves("doubles")) == ([3, 3], [3.5, 3.5])


def test_a_nested_workflows_output_is_typed_by_its_last_step():
    child = spec(step("last", outputSchema=fields(score="number")))
    evaluator = Evaluator(spec(step("sub", workflowRef="child")), {"child": child})
    assert evaluator.evaluate("steps.sub.output.score / 2", Scope(dict, {"sub": lambda: {"score": 7}})) == 3.5
