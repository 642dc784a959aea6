"""The rules for bodies and for the steps that call nobody, and what can be read in and after each."""

from random import Random

import pytest

from ctxmesh.workflow.bodies import MAX_BODY_DEPTH
from tests.support.compiling import check, faults, fields, findings, spec, step
from tests.support.steps import ask, decision, loop, parallel, signal, value, wait

MAYBE = ["step_may_not_have_run"]
NEVER = "cannot have run by then"


def assert_finds(found, expected):
    """`expected` is the list of warnings' codes, or a part of the one fault."""
    assert found == expected if isinstance(expected, list) else [expected in each for each in found] == [True], found


def each(do, name="fan", over="[1]", **rest):
    return {"name": name, "map": {"over": over, "do": do, **rest}}


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([parallel("a", "x"), step("a")], "[0].parallel.do[1]: there is no step 'x'"),
        ([parallel("a", ""), step("a")], "[0].parallel.do[1]: must name the step"),
        ([parallel("a", "a"), step("a")], "[0].parallel.do[1]: names the branch 'a' twice"),
        (
            [parallel("a", join="a"), step("a")],
            "[0].parallel.do[0]: step 'a' is a body, but it is also on the workflow",
        ),
        (
            [parallel("a", "b"), step("a", next="b"), step("b")],
            "[0].parallel.do[1]: step 'b' is a body, but it is also in the branch 'a'",
        ),
        (
            [parallel("a", join="z"), step("a", next="z"), step("z")],
            "[1].next: step 'a' is in the branch 'a' of parallel 'all', and",
        ),
        (
            [parallel("a", "b"), step("a", next="z"), step("b", onError="z"), step("z")],
            "[2].onError: step 'b' is in the branch 'b'",
        ),
        (
            [each("a", join="two"), each("a", "two"), step("a", next="z"), step("z")],
            "[1].map.do: step 'a' is a body, but it is also in the body of map 'fan'",
        ),
        ([{**parallel("a"), "onError": "z"}, step("a"), step("z")], "[0].onError: onError is not supported"),
        (
            [{**parallel("a"), "next": "z"}, step("a"), step("z")],
            "[0]: step 'all' sets more than one control-flow construct: next and parallel; to go on after a parallel",
        ),
        ([{**parallel("a"), "agentRef": "worker"}, step("a")], "[0].agentRef: a parallel runs only its body"),
        ([{**each("a"), "value": 1}, step("a")], "[0].value: a map runs only its body"),
        ([step("a", value=1)], "[0]: step 'a' sets both agentRef and value"),
        ([{**signal("a"), **ask("a")}], "[0]: step 'a' sets both wait and ask"),
        ([{"name": "a", "next": "a"}], "[0]: step 'a' needs one of"),
        ([value("a", 1, input={"x": 1})], "[0].input: means nothing on this kind of step (value)"),
        ([ask("a", retries=1)], "[0].retries: means nothing"),
        ([wait("a", {})], "[0].wait: must set exactly one of"),
        ([wait("a", {"seconds": 1, "signal": "go"})], "[0].wait: must set exactly one of"),
        ([wait("a", {"seconds": 1}, outputSchema={})], "[0].outputSchema: a wait for a time has no output"),
        ([wait("a", {"seconds": "'1h'"})], "[0].wait.seconds: must be a number, but is of type string"),
        ([wait("a", {"until": "1"})], "[0].wait.until: must be a timestamp, but is of type int"),
        ([value("a", {"x": "1 +"})], "[0].value.x: "),
        ([value("a", "steps.a.output")], f"[0].value: reads step 'a', which {NEVER}"),
        (
            [decision("a", "true", "b"), value("b", "steps.a.output")],
            "[1].value: reads step 'a', but a decision has no output",
        ),
        (
            [wait("a", {"seconds": 1}, next="b"), value("b", "has(steps.a)")],
            "[1].value: reads step 'a', but a wait for a time",
        ),
        (
            [ask("a", outputSchema=None, next="b"), value("b", "steps.a.output")],
            "[1].value: reads the output of step 'a', which pins no",
        ),
    ],
)
def test_a_broken_rule_is_one_fault_at_its_path(steps, fault):
    [found] = faults(*steps)
    assert found.startswith(f"spec.steps{fault}")


def test_bodies_nest_only_so_deep():
    def nest(depth):
        return [*(each(f"s{n + 1}", f"s{n}") for n in range(depth)), value(f"s{depth}", "item")]

    assert findings(*nest(MAX_BODY_DEPTH)) == []
    for depth in (MAX_BODY_DEPTH + 1, 127):
        [found] = faults(*nest(depth))
        assert found.startswith(f"spec.steps[{MAX_BODY_DEPTH}].map.do: bodies nest more than 8 deep")


def test_a_body_of_one_call_may_still_be_shared_and_entered():
    assert findings(each("a", join="again"), loop("a", then="a"), step("a")) == []


@pytest.mark.parametrize(
    ("completion", "source", "expected"),
    [
        ("all", "steps.a.output.n + steps.b.output.n + steps.all.output.a.n + steps.top.output.n", []),
        ("all", "steps.c.output.n", MAYBE),
        ("all", "steps.all.output.c", "steps.all.output has no field 'c'"),
        ("all", "steps.all.output.b.m", "has no field 'm'"),
        ("all", "error.type", "no failure can have been caught"),
        ("any", "steps.a.output.n", MAYBE),
        ("any", "has(steps.a) ? steps.a.output.n : steps.b.output.n", []),
        ("settled", "has(steps.a) ? steps.a.output.n : steps.b.output.n", MAYBE),
        ("settled", "string(steps.all.output.a.output.n) + steps.all.output.b.error.message", []),
        ("settled", "steps.all.output.a.n", "has no field 'n'"),
    ],
)
def test_after_a_parallel(completion, source, expected):
    branches = step("a"), step("b", next="c"), step("c", onError="d"), step("d")
    steps = step("top", next="all"), parallel("a", "b", join="end", completion=completion), *branches
    assert_finds(findings(*steps, value("end", source)), expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("steps.b.output.n + steps.top.output.n + row.id + steps.row.output.id + size(error.type)", []),
        ("row.di", "row has no field 'di'"),
        ("steps.a.output.n", "it is in another branch of parallel 'all'"),
        ("steps.all.output", NEVER),
        ("steps.fan.output", NEVER),
    ],
)
def test_in_a_branch_within_a_map(source, expected):
    around = step("risky", onError="top"), step("top", next="fan"), each("all", over="input.rows", **{"as": "row"})
    steps = *around, parallel("a", "b"), step("a"), step("b", next="c"), value("c", source)
    assert_finds(findings(*steps, inputSchema=fields(rows={"type": "array", "items": fields(id="integer")})), expected)


@pytest.mark.parametrize(
    ("where", "source", "expected"),
    [
        ("first", "steps.b.output.n > 0", MAYBE),
        ("first", "has(steps.b) && steps.b.output.n > 0", []),
        ("until", "steps.b.output.n > steps.again.output.n && steps.a.output", []),
        ("until", "steps.c.output.n > 0", MAYBE),
        ("after", "steps.b.output.n + steps.again.output.n", []),
        ("after", "steps.again.output.m", "has no field 'm'"),
    ],
)
def test_in_and_after_a_loop_of_several_steps(where, source, expected):
    at = {"first": "true", "until": "true", "after": "true", where: source}
    body = value("a", at["first"], next="b"), step("b", branches=[{"when": "true", "to": "c"}]), step("c")
    assert_finds(findings(loop("a", at["until"], then="end"), *body, value("end", at["after"])), expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("steps.fan.output[0].twice + 1", []),
        ("steps.fan.output[0].twice + 'a'", "'+' does not apply to int and string"),
        ("steps.fan.output[0].thrice", "has no field 'thrice'"),
        ("steps.a.output", "it is in the body of map 'fan'"),
    ],
)
def test_a_values_type_is_inferred_whatever_the_order_of_the_steps(source, expected):
    steps = value("b", {"twice": "steps.a.output * 2"}), value("a", "item + 1", next="b"), each("a")
    assert_finds(findings(*steps, start="fan", output=source), expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("steps.sub.output.total + size(steps.sub.output.at) + steps.sub.output.plain[0].x", []),
        ("steps.sub.output.totl", "did you mean 'total'?"),
        ("steps.sub.output.at + 1", "'+' does not apply to string and int"),
    ],
)
def test_the_type_of_a_workflows_output_reaches_those_that_nest_it(source, expected):
    output = {"total": "steps.v.output", "at": "timestamp('2030-01-01T00:00:00Z')", "plain": "steps.fan.output"}
    inner = spec(each("a", join="v"), step("a", outputSchema=None), value("v", "1 + 1"), output=output)
    outer = spec(step("sub", workflowRef="inner"))
    steps = step("sub", workflowRef="outer", next="end"), value("end", source)
    assert_finds(findings(*steps, workflows={"inner": inner, "outer": outer}), expected)


def test_a_nested_workflows_unreachable_end_widens_its_type():
    inner = spec(step("a"), step("stray", next="z"), step("z", outputSchema=fields(m="integer")))
    steps = step("sub", workflowRef="inner", next="end"), value("end", "steps.sub.output.m")
    assert findings(*steps, workflows={"inner": inner}) == []


def test_the_workflows_output_is_checked_for_every_way_to_end():
    steps = step("a", branches=[{"when": "true", "to": "b"}]), step("b")
    verdict = check(*steps, output={"a": "steps.a.output.m", "b": "steps.b.output.n"})
    assert [each.path for each in (*verdict.faults, *verdict.warnings)] == [("spec", "output", key) for key in "ab"]


def test_the_longest_chain_of_values_is_typed_to_its_end():
    chain = [value(f"v{n}", {"x": f"steps.v{n - 1}.output.x" if n else "1"}, next=f"v{n + 1}") for n in range(127)]
    [found] = faults(value("v127", "steps.v126.output.x + 'a'"), *reversed(chain), start="v0")
    assert "does not apply to int and string" in found


def test_only_sub_runs_count_against_the_budget():
    steps = parallel("a", "again", "v"), step("a"), loop("b"), step("b", next="c"), step("c"), value("v", 1)
    assert findings(*steps, budget={"maxTotalSpawns": 3, "maxSpawnDepth": 1}) == []
    assert findings(*steps, budget={"maxTotalSpawns": 2}) == ["budget_too_small"]
    assert findings(*steps, budget={"maxFanOut": 2}) == ["parallelism_capped"]


def test_no_tangle_of_steps_and_bodies_breaks_the_compiler():
    random, names = Random(0), list("abcdef")

    def any_step(name):
        one, other = random.choices([*names, "", "nowhere"], k=2)
        read = f"steps.{random.choice(names)}.output"
        return random.choice(
            [
                step(name, next=one, onError=other, input={"x": read}),
                step(name),
                value(name, read, next=one),
                decision(name, read, one, default=other),
                each(one, name, over=read, join=other),
                loop(one, read, name=name, then=other),
                parallel(one, random.choice(names), name=name, join=other),
            ]
        )

    verdicts = [check(*map(any_step, [*names, *random.choices(names, k=random.randint(0, 1))])) for _ in range(600)]
    assert all(fault.path[:2] == ("spec", "steps") for verdict in verdicts for fault in verdict.faults)
