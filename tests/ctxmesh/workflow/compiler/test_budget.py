from tests.support.compiling import check, findings, spec, step


def chain(length, **last):
    return [*(step(f"s{n}", next=f"s{n + 1}") for n in range(length - 1)), step(f"s{length - 1}", **last)]


def test_a_path_with_more_steps_than_the_budget_has_spawns_gets_a_warning():
    assert findings(*chain(20, next="s0")) == []
    assert findings(*chain(21)) == ["budget_too_small"]
    assert findings(*chain(21), budget={"maxTotalSpawns": 21}) == []


def test_only_the_longest_branch_counts_with_what_it_nests():
    steps = [step("a", branches=[{"when": "true", "to": "b"}], default="c"), step("b"), step("c", workflowRef="inner")]
    assert findings(*steps, workflows={"inner": spec(*chain(18))}) == []
    [warning] = check(*steps, workflows={"inner": spec(*chain(19))}).warnings
    assert warning.message == "one path takes 21 sub-runs, but budget.maxTotalSpawns allows 20"


def test_nesting_that_can_never_fit_the_depth_gets_a_warning_even_in_a_map():
    nested = {"one": spec(step("a")), "two": spec(step("a", workflowRef="one"))}
    steps = [step("all", map={"over": "[1]", "do": "b"}), step("b", workflowRef="two")]
    assert findings(*steps, workflows=nested) == []
    assert findings(*steps, workflows=nested, budget={"maxSpawnDepth": 2}) == ["budget_too_small"]
