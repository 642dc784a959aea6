import pytest

from ctxmesh.workflow.compiler.check import MAX_FAULTS
from tests.support.compiling import check, faults, findings, spec, step

MAP = {"over": "[1]", "as": "item", "do": "body"}
LOOP = {"until": "true", "maxIterations": 2, "do": "body"}
BRANCHES = [{"when": "true", "to": "body"}]


@pytest.mark.parametrize(
    ("first", "fault"),
    [
        (step("a", next="bdoy"), ".next: there is no step 'bdoy' (did you mean 'body'?)"),
        (step("a", branches=[{"when": "true", "to": "x"}]), ".branches[0].to: there is no step 'x'"),
        (step("a", branches=BRANCHES, default="x"), ".default: there is no step 'x'"),
        (step("a", map=MAP | {"do": "x"}), ".map.do: there is no step 'x'"),
        (step("a", map=MAP | {"join": "x"}), ".map.join: there is no step 'x'"),
        (step("a", loop=LOOP | {"then": "x"}), ".loop.then: there is no step 'x'"),
        (step("a", onError="x"), ".onError: there is no step 'x'"),
        (step("a", catch=[{"errors": ["*"], "next": "x"}]), ".catch[0].next: there is no step 'x'"),
        (step("a", catch=[{"errors": ["*"], "next": ""}]), ".catch[0].next: must name the step"),
        (step("a", loop=LOOP | {"do": ""}), ".loop.do: must name the step"),
        (step("a", next="body", branches=BRANCHES), ": step 'a' sets more than one control-flow construct: next and"),
        (step("a", next="body", default="body"), ": step 'a' sets more than one control-flow construct: next and"),
        (step("a", map=MAP, loop=LOOP), ": step 'a' sets more than one control-flow construct: map and loop"),
        (step("a", map=MAP, onError="body"), ".onError: onError is not supported on a map, a loop"),
        (step("a", loop=LOOP, catch=[{"errors": ["*"], "next": "body"}]), ".catch: catch is not supported"),
        (step("a", map=MAP | {"do": "a"}), ".map.do: step 'a' is a body"),
        (step("a", map=MAP | {"as": "input"}), ".map.as: 'input' is already a variable"),
        (step("a", agentRef=None), ": step 'a' needs one of agentRef, workflowRef, value"),
        (step("a", outputSchema={"type": "text"}), ".outputSchema.type: is not a valid JSON Schema"),
        (
            step("a", catch=[{"errors": ["timeout", "toolError"], "next": "body"}]),
            ".catch[0].errors[1]: unknown failure code 'toolError' (did you mean 'tool_error'?)",
        ),
    ],
)
def test_a_broken_rule_is_one_fault_at_its_path(first, fault):
    [found] = faults(first, step("body"))
    assert found.startswith(f"spec.steps[0]{fault}")


@pytest.mark.parametrize("routing", [{"next": "a"}, {"onError": "a"}, {"default": "a"}])
def test_no_edge_leads_out_of_a_body(routing):
    [found] = faults(step("a", map=MAP), step("body", **routing))
    assert found.startswith(
        f"spec.steps[1].{next(iter(routing))}: step 'body' is in the body of map 'a', and step 'a' is on"
    )


def test_all_faults_come_at_once_in_the_order_of_the_steps():
    steps = step("a", input={"x": "1 +"}, next="b"), step("b", agentRef="nobody", next="x"), step("a")
    verdict = check(*steps, start="zzz", inputSchema={"properties": 1})
    assert [fault.where for fault in verdict.faults] == [
        "spec.inputSchema.properties",
        "spec.start",
        "spec.steps[0].input.x",
        "spec.steps[1].agentRef",
        "spec.steps[1].next",
        "spec.steps[2].name",
    ]


def test_a_flood_of_faults_is_cut_short_and_says_so():
    branches = [{"when": "true", "to": "nowhere"}] * 64
    found = faults(*(step(f"s{n}", branches=branches) for n in range(20)))
    assert len(found) == MAX_FAULTS + 1
    assert "has more faults" in found[0]


def test_a_shared_body_cannot_multiply_the_work_of_checking():
    body = step("body", input={f"k{n}": "1+" * 2000 + "1" for n in range(10)})
    [found] = faults(*(step(f"m{n}", map=MAP) for n in range(100)), body)
    assert "limit of 200,000 words and symbols" in found


def test_a_step_that_no_path_reaches_is_only_a_warning():
    assert findings(step("a"), step("b", input={"n": "steps.a.output.n"})) == ["unreachable_step"]
    assert findings(step("a"), step("b", next="a"), start="b") == []


def test_parallelism_past_the_budget_is_only_a_warning():
    steps = step("a", map=MAP | {"parallelism": 5}), step("body")
    assert findings(*steps) == ["parallelism_capped"]
    assert findings(*steps, budget={"maxFanOut": 5}) == []


def test_the_status_has_the_specs_hash():
    assert check(step("a")).status == {"specHash": spec(step("a")).hash}


def test_changing_a_verdict_does_not_change_the_next():
    first = check(step("a"), step("b", next="x"))
    first.faults.clear()
    first.warnings.clear()
    assert len(findings(step("a"), step("b", next="x"))) == 2


@pytest.mark.parametrize("field", [{"agentRef": "worker"}, {"input": {"n": 1}}, {"outputSchema": {}}])
@pytest.mark.parametrize("kind", [{"map": {"over": "[1]"}}, {"loop": {"until": "true", "maxIterations": 1}}])
def test_a_field_that_a_map_or_a_loop_ignores_draws_a_warning(kind, field):
    owner = {name: {**settings, "do": "b"} for name, settings in kind.items()}
    assert findings(step("a", **owner, **field), step("b")) == ["ignored_field"]


def test_an_item_may_not_hide_a_step_from_the_rest_of_its_body():
    each = step("each", map={"over": "[1]", "as": "a", "do": "a"})
    assert findings(each, step("a")) == []
    assert findings(each, step("a", next="b"), step("b")) == [
        "spec.steps[0].map.as: 'a' is also a step of the body, whose output it would hide; choose another name"
    ]
