from random import Random

import pytest

from tests.support.compiling import check, faults, fields, findings, step

MAYBE = ["step_may_not_have_run"]
NEVER = "cannot have run by then"
NO_SCHEMA = "which pins no outputSchema"


def assert_finds(found, expected):
    """`expected` is the list of warnings' codes, or a part of the one fault."""
    if isinstance(expected, list):
        assert found == expected
    else:
        assert [expected in each for each in found] == [True], found


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("steps.top.output.n", []),
        ("steps.left.output.n", MAYBE),
        ("has(steps.left) ? steps.left.output.n : 0", []),
        ("has(steps.left.output.n) && steps.left.output.n > 0", []),
        ("'left' in steps ? steps.left.output.n : steps.right.output.n", []),
        ("!has(steps.left) ? steps.right.output.n : steps.left.output.n", []),
        ("has(steps.left) ? steps.right.output.n : 0", MAYBE),
        ("steps.end.output.n", NEVER),
        ("steps.lfet.output.n", "there is no step 'lfet' (did you mean 'left'?)"),
        ("steps.top.ouput", "steps.top has no field 'ouput' (did you mean 'output'?)"),
        ("top.output", "did you mean 'steps.top.output'?"),
        ("error.type", "no failure can have been caught"),
    ],
)
def test_after_a_branch(source, expected):
    top = step("top", branches=[{"when": "steps.top.output.n > 0", "to": "left"}], default="right")
    steps = top, step("left", next="end"), step("right", next="end"), step("end", input={"x": source})
    assert_finds(findings(*steps), expected)


@pytest.mark.parametrize(
    ("reader", "source", "expected"),
    [
        ("handler", "error.type + error.node + error.message", []),
        ("later", "error.type", []),
        ("handler", "error.code", "error has no field 'code'"),
        ("handler", "steps.risky.output.n", NEVER),
        ("fine", "steps.risky.output.n", []),
        ("fine", "error.type", "no failure can have been caught"),
    ],
)
def test_around_a_handler(reader, source, expected):
    steps = [step("risky", next="fine", onError="handler"), step("fine"), step("handler", next="later"), step("later")]
    steps = [each | {"input": {"x": source}} if each["name"] == reader else each for each in steps]
    assert_finds(findings(*steps), expected)


def test_a_back_edge_brings_outputs_of_later_steps_and_of_the_step_itself():
    first = step("first", input={"x": "steps.first.output.n", "y": "steps.second.output.n"}, next="second")
    assert findings(first, step("second", next="first")) == MAYBE * 2


@pytest.mark.parametrize(
    ("in_body", "in_join", "expected"),
    [
        ("row.id + steps.row.output.id", "steps.fan.output.map(each, each.n + 1)", []),
        ("row.di", "1", "row has no field 'di'"),
        ("steps.row.output.id + 'a'", "1", "'+' does not apply to int and string"),
        ("steps.fan.output", "1", NEVER),
        ("1", "row", "unknown variable 'row'"),
        ("1", "steps.body.output", "it is the body of map 'fan'"),
        ("1", "steps.fan.output.n", "is of type list(map)"),
        ("1", "steps.fan.output[0].m", "has no field 'm'"),
    ],
)
def test_in_and_after_a_map(in_body, in_join, expected):
    fan = step("fan", map={"over": "input.rows", "as": "row", "do": "body", "join": "join"})
    steps = fan, step("body", input={"x": in_body}), step("join", input={"x": in_join})
    assert_finds(findings(*steps, inputSchema=fields(rows={"type": "array", "items": fields(id="integer")})), expected)


@pytest.mark.parametrize(
    ("in_body", "until", "expected"),
    [
        ("has(steps.body) ? steps.body.output.n : 0", "steps.body.output.n == steps.again.output.n", []),
        ("steps.again.output.n", "true", MAYBE),
        ("1", "steps.again.output.n", "spec.steps[0].loop.until: must be a bool, but is of type int"),
        ("1", "steps.after.output.n > 0", NEVER),
    ],
)
def test_in_and_after_a_loop(in_body, until, expected):
    again = step("again", loop={"until": until, "maxIterations": 3, "do": "body", "then": "after"})
    after = step("after", input={"x": "steps.body.output.n + steps.again.output.n"})
    assert_finds(findings(again, step("body", input={"x": in_body}), after), expected)


def test_a_condition_is_a_bool_and_a_map_is_over_a_list():
    steps = step("a", branches=[{"when": "'yes'", "to": "b"}]), step("b", map={"over": "{}", "do": "c"}), step("c")
    assert faults(*steps) == [
        "spec.steps[0].branches[0].when: must be a bool, but is of type string",
        "spec.steps[1].map.over: must be a list, but is of type map",
    ]


def test_literals_in_an_input_are_not_expressions():
    assert findings(step("a", input={"number": 1.5, "truth": True, "nothing": None})) == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("steps.plain.output", NO_SCHEMA),
        ("steps.plain.output.n", NO_SCHEMA),
        ("has(steps.plain.output)", []),
        ("steps.fan.output", []),
        ("{'count': size(steps.fan.output), 'first': steps.fan.output[0]}", []),
        ("steps.fan.output[0].n", f"step 'body', {NO_SCHEMA}"),
        ("steps.fan.output.filter(each, each > 1)", f"step 'body', {NO_SCHEMA}"),
    ],
)
def test_an_output_that_is_read_needs_a_schema(source, expected):
    plain, body = step("plain", outputSchema=None, next="fan"), step("body", outputSchema=None)
    fan = step("fan", map={"over": "[1]", "do": "body", "join": "join"})
    assert_finds(findings(plain, fan, body, step("join", input={"x": source})), expected)


def test_a_graph_of_the_largest_size_is_sound():
    names = [f"n{index}" for index in range(128)]
    steps = [
        step(name, input={"n": f"steps.{before}.output.n" if before else 0}, next=after)
        for before, name, after in zip(["", *names], names, [*names[1:], ""], strict=False)
    ]
    assert findings(*steps, budget={"maxTotalSpawns": 128}) == []


def test_flow_analysis_agrees_with_trying_every_path():
    random, names = Random(0), ["a", "b", "c", "d", "e"]
    for _ in range(200):
        onward = {name: random.sample(names, random.randint(0, 2)) for name in names}
        handler = {name: random.choice(["", "", *names]) for name in names}
        states, pending = set(), [("a", frozenset())]
        while pending:
            at, outputs = state = pending.pop()
            if at and state not in states:
                states.add(state)
                pending += [(handler[at], outputs), *((target, outputs | {at}) for target in onward[at])]

        reads = {name: f"steps.{name}.output" for name in names}
        branches = {name: [{"when": "true", "to": target} for target in onward[name]] for name in names}
        verdict = check(*(step(name, input=reads, branches=branches[name], onError=handler[name]) for name in names))
        seen = {
            ("spec", "steps", index, "input", read): {read in outputs for at, outputs in states if at == name}
            for index, name in enumerate(names)
            for read in names
        }
        assert {fault.path for fault in verdict.faults} == {path for path in seen if seen[path] == {False}}
        warned = {each.path for each in verdict.warnings if each.code in MAYBE}
        assert warned == {path for path in seen if seen[path] == {False, True}}
