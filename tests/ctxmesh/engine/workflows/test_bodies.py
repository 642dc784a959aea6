"""Parallels, bodies of several steps, their nesting, and `completion: settled`."""

import pytest

from ctxmesh.workflow import interpreter
from tests.support import manifests
from tests.support.local import held
from tests.support.stage import ANY, failing, fan, step
from tests.support.steps import asking, decision, loop, parallel, value

ROOMY = {"maxFanOut": 50, "maxTotalSpawns": 1000}
BROKEN = {"type": "tool_error", "message": "It broke."}


def unless_zero(call):
    return {"output": call.input} if call.input else failing()(call)


def test_branches_run_at_once_and_are_read_by_name_afterwards(local):
    local.agent("slow", held)
    join = value("end", {"all": "steps.all.output", "b": "steps.b.output", "c": "steps.c.output"})
    branch = [step("b", "slow", next="c"), step("c", input={"from": "steps.b.output"})]
    local.workflow([parallel("a", "b", join="end"), step("a", "slow"), *branch, join])
    run = local.start(1)
    assert len(local.in_flight("slow")) == 2
    local.release("slow")
    assert local.get(run)["output"] == {"all": {"a": 1, "b": {"from": 1}}, "b": 1, "c": {"from": 1}}
    tree = [(each["kind"], each["step"], each["spawnDepth"], each["workflow"]) for each in local.children(run)]
    assert sorted(tree) == [*(("agent", name, 1, None) for name in "abc"), ("body", "b", 0, "flow")]


def test_no_more_branches_run_than_the_fan_out_allows(local):
    local.agent("slow", held)
    local.workflow([parallel(*"abc"), *(step(name, "slow") for name in "abc")], budget={"maxFanOut": 2})
    run = local.start(1)
    assert len(local.in_flight("slow")) == 2
    local.release("slow")
    assert local.get(run)["output"] == dict.fromkeys("abc", 1)


def test_a_branch_that_fails_cancels_the_others_and_names_its_step(local):
    local.agent("slow", held), local.agent("broken", failing())
    run = local.run(
        [parallel("a", "b"), step("a", "slow", next="z"), step("z"), step("b", next="c"), step("c", "broken")]
    )
    assert (run["error"], local.in_flight("slow")) == ({**BROKEN, "node": "c"}, [])


def test_with_any_the_first_branch_to_succeed_is_the_only_one_that_counts(local):
    local.agent("slow", held), local.agent("broken", failing())
    end = value("end", {"all": "steps.all.output", "has": "[has(steps.a), has(steps.b), has(steps.c)]"})
    branches = [step("a", next="z"), step("z", "slow"), step("b", "broken"), step("c", next="y"), step("y")]
    run = local.run([parallel(*"abc", join="end", completion="any"), *branches, end], 1)
    assert run["output"] == {"all": {"c": 1}, "has": [False, False, True]}


def test_a_branch_does_not_see_what_another_has_done(local):
    local.agent("slow", held)
    again = decision("end", "!steps.z.output", "all")
    local.workflow(
        [parallel("a", "b", join="end"), step("a"), step("b", "slow", next="z"), value("z", "has(steps.a)"), again]
    )
    run = local.start(1)
    local.release("slow")
    seen = [each["data"]["output"] for each in local.events(run, "step") if each["data"]["step"] == "z"]
    assert seen == [False, True]


def test_a_body_follows_its_own_edges_and_catchers_for_each_item(local):
    local.agent("picky", unless_zero)
    body = [
        step("body", "picky", branches=[{"when": "steps.body.output > 1", "to": "big"}], onError="mend"),
        value("big", "steps.body.output * input.factor"),
        value("mend", "error.type + ' at ' + string(item)"),
    ]
    assert local.run([fan(parallelism=3), *body], {"items": [0, 1, 2], "factor": 10})["output"] == [
        "tool_error at 0",
        1,
        20,
    ]


def test_a_nested_body_reads_every_item_step_and_error_around_it(local):
    local.agent("broken", failing())
    steps = [
        step("first", "broken", onError="rows"),
        {"name": "rows", "map": {"over": "input", "as": "row", "do": "size"}},
        value("size", "size(row)", next="cells"),
        {"name": "cells", "map": {"over": "row", "as": "cell", "do": "all"}},
        parallel("plain", "read"),
        step("plain"),
        step("read", input={"x": "[row[0], cell, steps.size.output, size(input), error.node]"}),
    ]
    [[_, last], []] = local.run(steps, [[7, 8], []])["output"]
    assert last == {"plain": 8, "read": {"x": [7, 8, 2, 2, "first"]}}


def test_a_loop_reads_the_steps_of_its_last_iteration(local):
    body = [step("draft", input={"n": "has(steps.judge) ? steps.judge.output.n + 1 : 0"}, next="judge")]
    body.append(value("judge", {"n": "steps.draft.output.n", "good": "steps.draft.output.n == 2"}))
    end = value("end", "[steps.draft.output, steps.again.output]")
    run = local.run([loop("draft", "steps.judge.output.good", 9, then="end"), *body, end])
    assert run["output"] == [{"n": 2}, {"n": 2, "good": True}]


@pytest.mark.parametrize("onward", [{}, {"next": "z"}], ids=["one step", "two steps"])
def test_settled_gives_each_item_its_output_or_its_error(local, onward):
    local.agent("picky", lambda call: {"output": call.input["n"]} if call.input["n"] != 6 else failing()(call))
    body = step("body", "picky", input={"n": "6 / item"}, retries=1, retryDelaySeconds=0, **onward)
    steps = [fan(completion="settled", parallelism=2), body, value("z", "steps.body.output")]
    good, broken, undefined, last = local.run(steps, {"items": [2, 1, 0, 3]})["output"]
    assert (good, broken, last) == ({"output": 3}, {"error": {**BROKEN, "node": "body"}}, {"output": 2})
    assert (undefined["error"]["type"], undefined["error"]["node"]) == ("platform_error", "body")
    assert len(local.calls("picky")) == 4


def test_a_settled_parallel_keeps_what_a_failed_branch_had_done(local):
    local.agent("broken", failing())
    end = value("end", "[steps.all.output, steps.a.output, has(steps.z)]")
    steps = [
        parallel("a", "b", completion="settled", join="end"),
        step("a", next="z"),
        step("z", "broken"),
        step("b"),
        end,
    ]
    assert local.run(steps, 1)["output"] == [{"a": {"error": {**BROKEN, "node": "z"}}, "b": {"output": 1}}, 1, False]


def test_a_large_settled_map_is_gathered_whole_and_in_order(local):
    local.agent("picky", unless_zero)
    items = [n % 7 for n in range(500)]
    run = local.run([fan(completion="settled", parallelism=9), step("body", "picky")], {"items": items}, budget=ROOMY)
    assert [each.get("output", 0) for each in run["output"]] == items


@pytest.mark.parametrize(
    "body",
    [
        [step("body", next="z"), step("z", onError="y"), value("y", 1)],
        [{"name": "body", "workflowRef": "nested"}],
        [{"name": "body", "map": {"over": "[1, 2, 3, 4]", "do": "z"}}, step("z")],
    ],
    ids=["a step", "a nested workflow", "a map"],
)
def test_a_spent_budget_fails_the_workflow_even_from_within_a_settled_map(local, body):
    local.workflow([step("a", next="b"), step("b")], name="nested")
    run = local.run([fan(completion="settled"), *body], {"items": [1, 2]}, budget={"maxTotalSpawns": 3})
    assert run["error"]["type"] == "budget_exceeded"


def test_a_nested_workflows_own_budget_only_fails_its_item(local):
    local.workflow([step("a", next="b"), step("b")], name="nested", budget={"maxTotalSpawns": 1})
    run = local.run([fan(completion="settled"), {"name": "body", "workflowRef": "nested"}], {"items": [1]})
    assert run["output"][0]["error"]["message"].startswith("In nested, at step b: ")


def test_bodies_spend_neither_spawns_nor_depth(local):
    steps = [
        fan(),
        parallel("again", "v", name="body"),
        loop("a", times=2),
        step("a", next="b"),
        value("b", 1),
        value("v", 2),
    ]
    run = local.run(steps, {"items": [1, 2]}, budget={"maxSpawnDepth": 1, "maxTotalSpawns": 4})
    assert run["output"] == [{"again": 1, "v": 2}] * 2
    assert {call.body["run"]["spawnDepth"] for call in local.calls("echo")} == {1}


def test_bodies_that_call_nobody_have_a_limit_of_their_own(local, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_FREE_WORK", 30)
    inner = {"name": "body", "map": {"over": "input.items", "do": "v", "completion": "settled"}}
    steps = [fan(completion="settled"), inner, value("v", 1)]
    assert local.run(steps, {"items": [*range(5)]})["status"] == "succeeded"
    assert local.run(steps, {"items": [*range(6)]})["error"]["type"] == "budget_exceeded"


def test_the_retries_of_an_owner_serve_each_step_of_its_body(local):
    local.agent("broken", failing())
    steps = [{**fan(), "retries": 2, "retryDelaySeconds": 0}, step("body", next="z"), step("z", "broken")]
    assert local.run(steps, {"items": [1]})["error"]["node"] == "z"
    assert (len(local.calls("echo")), len(local.calls("broken"))) == (1, 3)


@pytest.mark.parametrize("owner", [fan(completion="settled"), loop("body"), parallel("body")])
def test_an_owners_timeout_reaches_into_its_body_and_cannot_be_caught_there(local, owner):
    local.agent("slow", held)
    body = [step("body", next="z"), step("z", "slow", onError="y"), step("y")]
    run = local.run([{**owner, "timeoutSeconds": 5}, *body], {"items": [1]})
    assert (run["error"]["type"], run["error"]["node"]) == ("timeout", owner["name"])
    assert (local.in_flight("slow"), len(local.calls("echo"))) == ([], 1)


def test_cancelling_reaches_into_every_body(local):
    local.agent("slow", held)
    steps = [
        fan(parallelism=2),
        parallel("a", "b", name="body"),
        step("a", "slow", next="z"),
        step("z"),
        step("b", "slow"),
    ]
    local.workflow(steps)
    run = local.start({"items": [1, 2]})
    assert len(local.in_flight("slow")) == 4
    local.cancel(run)
    assert ({each["status"] for each in local.children(run)}, local.in_flight("slow")) == ({"cancelled"}, [])


def test_an_approval_within_a_body_is_asked_for_each_item_and_its_denial_caught_there(local):
    body = [
        value("body", "item * 2", next="pay"),
        step("pay", input={"n": "steps.body.output"}, approval=True, onError="no"),
    ]
    local.workflow([fan(parallelism=2), *body, value("no", "error.type")])
    run = local.start({"items": [1, 2]})
    first, second = asking(local, run)
    assert [each["requiresAction"]["input"] for each in (first, second)] == [{"n": 2}, {"n": 4}]
    local.decide(first), local.decide(second, "deny")
    assert local.get(run)["output"] == [{"n": 2}, "cancelled"]


def test_the_approver_of_a_parallel_sees_what_each_branch_starts_with(local):
    run = local.run([{**parallel("a", "b"), "approval": True}, step("a", input={"n": "input + 1"}), step("b")], 1)
    assert run["requiresAction"]["input"] == {"a": {"n": 2}, "b": 1}


def test_nested_bodies_finish_in_a_tenant_that_has_room_for_one_run(local):
    local.apply(manifests.manifest("Tenant", "one", None, {"namespaces": ["default"], "quota": {"maxActiveRuns": 1}}))
    steps = [fan(parallelism=2), parallel("a", "b", name="body"), step("a", next="z"), step("z"), step("b")]
    assert local.run(steps, {"items": [1, 2]})["output"] == [{"a": n, "b": n} for n in (1, 2)]


def test_a_fork_reuses_what_the_bodies_before_it_left(local):
    local.agent("last", failing())
    end = step("end", "last", input={"x": "[steps.all.output, steps.a.output, steps.v.output]"}, outputSchema=ANY)
    steps = [parallel("again", "b", join="end"), loop("a", times=1), step("a", next="v"), value("v", 5), step("b"), end]
    failed = local.run(steps, 1)
    local.agent("last")
    for latest in (False, True):
        assert local.fork(failed, "end", latest)["output"] == {"x": [{"again": 5, "b": 1}, 1, 5]}
    assert len(local.calls("echo")) == 2
    assert local.fork(failed, "v")["status"] == "succeeded"
    assert len(local.calls("echo")) == 4


def test_a_fork_asks_again_for_a_gate_deep_within_an_earlier_body(local):
    runner = local.user("ron", "runner")
    local.workflow([fan(join="end"), step("body", next="pay"), step("pay", approval=True), step("end")])
    run = local.start({"items": [1]}, by=runner)
    local.decide(*asking(local, run))
    assert local.fork(run, "end", by=runner)["requiresAction"]["step"] == "pay"
