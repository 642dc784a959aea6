"""Retrying a run: what is reused, which gates are met again, and the names of operations."""

from collections import Counter
from datetime import timedelta
from uuid import UUID

import pytest

from ctxmesh.engine import ids
from ctxmesh.engine.agents.replies import Done
from ctxmesh.workflow import interpreter
from tests.support import manifests
from tests.support.hosted import Hosted, uses
from tests.support.local import held, refused
from tests.support.stage import ANY, failing, fan, step
from tests.support.steps import ask, asking, loop, parallel, signal, value
from tests.support.teams import delegate

ROOMY = {"maxFanOut": 50, "maxTotalSpawns": 1000}


@pytest.fixture
def bad(local):
    """The inputs on which the agent `work` fails."""
    inputs = []
    local.agent("work", lambda call: failing()(call) if call.input in inputs else {"output": call.input})
    return inputs


def inputs_of(local, agent="work"):
    return [call.input for call in local.calls(agent)]


def nested(name="body", workflow="nested", **fields):
    return {"name": name, "workflowRef": workflow, "outputSchema": ANY, **fields}


def test_a_map_redoes_only_the_items_that_did_not_succeed_however_often_it_is_retried(local, bad):
    bad += [1, 3]
    steps = [step("a", next="fan"), fan(join="end"), step("body", "work"), value("end", "steps.fan.output")]
    first = local.run(steps, {"items": [*range(5)]})
    bad.remove(1)
    second = local.retry(first)
    bad.clear()
    third = local.retry(second)
    assert (third["output"], inputs_of(local), len(local.calls("echo"))) == ([*range(5)], [0, 1, 1, 2, 3, 3, 4], 1)
    assert (third["forkedFromRunId"], local.get(second)["forkRunIds"]) == (second["id"], [third["id"]])
    assert local.fork(third, "end")["output"] == [*range(5)]


def test_a_retry_needs_budget_only_for_what_is_left(local, bad):
    bad.append(9)
    steps = [fan(), step("body", "work")]
    failed = local.run(steps, {"items": [*range(10)]})
    local.workflow(steps, budget={"maxTotalSpawns": 1})
    bad.clear()
    assert local.retry(failed)["output"] == [*range(10)]


def deep(local):
    """Apply a workflow in which each call has an input of its own, and return the output that it should have."""

    def call(name, at, **fields):
        return step(name, "work", input={"at": f"'{name} ' + string({at})"}, **fields)

    turn = "string(input.n) + ' ' + (has(steps.e) ? steps.e.output.at : '')"
    inner = [
        call("c", "input.n", next="again"),
        loop("d", times=2),
        call("d", turn, next="e"),
        call("e", "steps.d.output.at"),
    ]
    local.workflow(inner, name="nested")
    steps = [
        fan(parallelism=2, join="z"),
        call("body", "item", next="all"),
        parallel("a", "b", "f", join="v"),
        call("a", "item"),
        call("b", "item", next="sub"),
        nested("sub", input={"n": "item"}),
        call("f", "item"),
        value("v", "[steps.body.output, steps.all.output, steps.a.output, steps.b.output]"),
        step("z", "work", input={"all": "steps.fan.output"}),
    ]
    return local.run(steps, {"items": [0, 1]}, budget=ROOMY)["output"]


def test_whichever_call_fails_a_retry_gives_the_same_output_and_repeats_no_success(local, bad):
    expected, every_input = deep(local), inputs_of(local)
    for each in every_input:
        bad[:], before = [each], len(local.calls("work"))
        runs = [local.start({"items": [0, 1]})]
        runs.append(local.retry(runs[0]))
        bad.clear()
        runs.append(local.retry(runs[1]))
        assert [run["output"] for run in runs] == [None, None, expected]
        paid = [c["input"] for run in runs for c in local.children(run) if c["agent"] and c["status"] == "succeeded"]
        assert Counter(map(repr, paid)) == Counter(map(repr, every_input))
        operations = {(repr(call.input), call.body["run"]["operationId"]) for call in local.calls("work")[before:]}
        assert len(operations) == len({operation for _, operation in operations}) == len(every_input)


def test_a_cancelled_settled_map_redoes_its_failed_and_unfinished_items(local):
    local.agent("work", lambda call: [{"output": 0}, failing()(call), None][call.input])
    local.workflow([fan(completion="settled"), step("body", "work")])
    run = local.cancel(local.start({"items": [0, 1, 2]}))
    local.agent("work")
    assert (local.retry(run)["output"], inputs_of(local)) == ([{"output": n} for n in range(3)], [0, 1, 2, 1, 2])


def test_a_retried_handler_sees_the_failure_that_it_was_to_handle(local):
    local.agent("broken", failing()), local.agent("mender", failing("agent_error"))
    failed = local.run([step("a", "broken", onError="b"), step("b", "mender", input={"node": "error.node"})])
    local.agent("mender")
    assert (local.retry(failed)["output"], len(local.calls("broken"))) == ({"node": "a"}, 1)


def test_a_retry_keeps_answers_and_signals_whether_they_were_used_or_not(local, bad):
    bad.append({})
    steps = [ask("edit", next="a"), signal("a", next="pay"), step("pay", "work", next="b"), signal("b")]
    local.workflow(steps, output="[steps.edit.output, steps.a.output, steps.b.output]")
    run = local.start()
    local.signal(run, "go", "used"), local.signal(run, "go", "kept"), local.decide(run, output="answer")
    bad.clear()
    assert local.retry(run)["output"] == ["answer", "used", "kept"]


def test_a_retry_does_not_need_the_old_run_once_it_has_begun(local, bad):
    bad.append(1)
    local.workflow([step("a", next="b"), step("b", "work", next="c"), value("c", "steps.a.output")], name="nested")
    local.workflow([step("audit", approval={"by": "editor"}, next="fan"), fan(), nested()])
    run = local.start({"items": [0, 1]}, by=local.user("ron", "runner"))
    again = local.retry(local.decide(run), by=local.user("ron", "runner"))
    for old in [each for each in local.store.runs.values() if str(each.root_id) == run["id"]]:
        del local.store.runs[old.id]
        local.store._payloads = {key: text for key, text in local.store._payloads.items() if key[0] != old.id}
    bad.clear()
    assert local.decide(again)["output"] == [0, 1]


def test_a_branch_that_succeeds_just_too_late_is_reused_and_can_be_read(local):
    local.agent("slow", held)
    steps = [{**parallel("a", "b"), "timeoutSeconds": 5}, step("a", "slow"), step("b", "slow")]
    local.workflow(steps, output="[steps.a.output, steps.b.output]")
    run = local.start(1)
    local.runtime.now += timedelta(seconds=5)
    local.answer(local.children(run)[0], {"output": "late"})
    local.agent("slow")
    assert (local.get(run)["error"]["type"], local.retry(run)["output"]) == ("timeout", ["late", 1])


def test_a_retry_goes_on_with_a_long_cycle(local, bad, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_IDLE_ROUNDS", 1)
    bad.append({"n": 5})
    count = value("n", "has(steps.n) ? steps.n.output + 1 : 0", branches=[{"when": "steps.n.output < 7", "to": "a"}])
    failed = local.run([count, step("a", "work", input={"n": "steps.n.output"}, next="n")])
    bad.clear()
    assert local.retry(failed)["output"] == 7


def test_a_fork_of_a_retry_runs_its_loop_whole(local, bad):
    bad.append({"n": 1})
    failed = local.run([loop("a"), step("a", "work", input={"n": "has(steps.a) ? steps.a.output.n + 1 : 0"})])
    bad.clear()
    again = local.retry(failed)
    assert again["output"] == local.fork(again, "again")["output"] == {"n": 2}


def test_only_a_workflow_that_has_ended_without_success_is_retried(local):
    local.agent("slow", held)
    assert refused(local.retry, local.run([step("a")])) == (409, "not_retryable")
    local.workflow([fan(), step("body", "slow", next="z"), step("z")])
    run = local.start({"items": [1]})
    assert refused(local.retry, run) == (409, "not_retryable")
    local.cancel(run)
    assert [refused(local.retry, each) for each in local.children(run)] == [(422, "not_a_workflow")] * 2


def test_a_second_retry_gives_the_first_while_that_is_under_way_or_has_succeeded(local):
    local.agent("pay", failing())
    failed = local.run([step("a", "pay")])
    local.agent("pay", held)
    first = local.retry(failed)
    assert local.retry(failed) == first
    local.release("pay")
    assert (local.retry(failed), len(local.calls("pay"))) == (local.get(first), 2)


def test_a_second_retry_goes_on_from_where_the_first_failed(local, bad):
    bad += [0, 1]
    failed = local.run([fan(), step("body", "work")], {"items": [0, 1]})
    bad.remove(0)
    first = local.retry(failed)
    bad.clear()
    second = local.retry(failed)
    assert (second["forkedFromRunId"], second["output"], inputs_of(local)) == (first["id"], [0, 1], [0, 0, 1, 1])
    assert local.retry(failed) == local.retry(first) == second


def test_a_retry_that_is_another_users_or_is_gone_is_neither_shown_nor_made_again(local, bad):
    bad.append({})
    local.workflow([step("a", "work")])
    failed = local.start(by=(runner := local.user("ron", "runner")))
    editors = local.retry(failed)
    assert refused(local.retry, failed, by=runner) == (409, "not_retryable")
    del local.store.runs[UUID(editors["id"])]
    assert refused(local.retry, failed) == (409, "not_retryable")


def test_a_nested_run_is_retried_alone_only_if_nothing_else_redoes_it(local, bad):
    bad.append(1)
    local.workflow([step("a", "work")], name="nested")
    assert refused(local.retry, local.children(local.run([nested()], 1))[0]) == (409, "not_retryable")
    settled = local.run([fan(completion="settled"), nested(retries=1)], {"items": [1]})
    first, last = (each for each in local.children(settled) if each["kind"] == "workflow")
    bad.clear()
    again = local.retry(first)
    assert (again["forkedFromRunId"], again["output"], local.retry(last)) == (last["id"], 1, again)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_handler_that_failed_under_the_first_release_sees_the_failure_that_it_was_to_handle(local, is_nested):
    local.agent("broken", failing()), local.agent("mender", failing("agent_error"))
    steps = [step("a", "broken", onError="b"), step("b", "mender", input={"node": "error.node"})]
    local.workflow(steps, name="nested")
    failed = local.run([nested()] if is_nested else steps)
    for run in local.store.runs.values():
        if "error" in run.state:
            run.state["error"] = run.error
    local.agent("mender")
    assert local.retry(failed)["output"] == {"node": "a"}


AUDIT = step("audit", approval=True, next="pay")


@pytest.mark.parametrize(
    "steps",
    [
        [AUDIT, step("pay", "work")],
        [ask("audit", next="pay"), step("pay", "work")],
        [parallel("audit"), AUDIT, step("pay", "work")],
        [parallel("audit", "later"), {**AUDIT, "next": ""}, signal("later", next="pay"), step("pay", "work")],
        [loop("audit"), AUDIT, step("pay", "work")],
        [nested()],
    ],
    ids=["before it", "a question", "in its body", "in another branch", "in its iteration", "in a nested workflow"],
)
def test_a_gate_on_what_is_reused_is_asked_again_before_anything_runs(local, bad, steps):
    runner = local.user("ron", "runner")
    bad.append({})
    local.workflow([AUDIT, step("pay", "work")], name="nested"), local.workflow(steps)
    run = local.start(by=runner)
    local.decide(*asking(local, run))
    if not local.get(run)["error"]:
        local.signal(run, "go")
    again = local.retry(run, by=runner)
    assert (again["requiresAction"]["step"], len(local.calls("work"))) == ("audit", 1)
    once_more = local.retry(local.decide(again, "deny"), by=runner)
    assert (once_more["requiresAction"]["step"], len(local.calls("work"))) == ("audit", 1)
    assert (local.decide(once_more)["status"], len(local.calls("work"))) == ("failed", 2)
    assert local.retry(run)["status"] == "failed"  # an editor may decide it alone


def test_the_gate_of_the_step_that_is_redone_is_asked_once(local, bad):
    runner = local.user("ron", "runner")
    bad.append({})
    local.workflow([step("pay", "work", approval=True)])
    again = local.retry(local.decide(local.start(by=runner)), by=runner)
    bad.clear()
    assert (again["status"], local.decide(again)["status"]) == ("requires_action", "succeeded")


def operations(local):
    return [call.body["run"]["operationId"] for call in local.calls("work")]


def test_the_attempts_at_one_step_share_an_operation_and_nothing_else_does(local, bad):
    bad.append({})
    failed = local.run([step("a", "work", retries=1, retryDelaySeconds=0)])
    local.retry(failed)
    assert (len(operations(local)), len(set(operations(local)))) == (4, 1)
    local.rest(local.fork(failed, "a")), local.rest(local.start())
    assert len(set(operations(local))) == 3


def test_each_visit_to_a_step_is_an_operation_of_its_own(local, bad):
    failed = local.run([step("a", "work", next="a")], budget={"maxTotalSpawns": 2})
    local.retry(failed)
    assert len(set(operations(local))) == len(operations(local)) == 4


@pytest.mark.parametrize("more", [{}, {"next": "after"}], ids=["one step", "a body"])
def test_an_item_keeps_its_operation_when_a_nested_workflows_retry_gets_another_list(local, bad, more):
    lists = iter([["ann", "ann", {"name": "bob", "owes": 1}], [{"owes": 1, "name": "bob"}]])
    local.agent("lister", lambda call: {"output": next(lists)})
    bad.append({"name": "bob", "owes": 1})
    pay = {"name": "all", "map": {"over": "steps.list.output", "do": "pay", "parallelism": 1}}
    body = [step("pay", "work", **more), *[step("after")] * len(more)]
    local.workflow([step("list", "lister", outputSchema={}, next="all"), pay, *body], name="payroll")
    local.run([{"name": "a", "workflowRef": "payroll", "retries": 1, "retryDelaySeconds": 0}])
    ann, ann_again, bob, bob_again = operations(local)
    assert (len({ann, ann_again, bob}), bob_again) == (3, bob)


def test_no_operation_can_be_worked_out_from_what_an_agent_is_told(local, bad):
    run = local.run([step("a", "work")])
    assert operations(local) != [ids.operation_id(run["id"], "a", 0, None)]


@pytest.fixture
def delegated(local):
    """A cancelled run whose hosted agent had delegated to a workflow, which had paid and was waiting."""
    local.workflow([step("pay", approval=True, next="paid"), signal("paid")], name="refund")
    Hosted(local, "boss", uses(delegate("refund")), Done("ok"))
    local.apply(manifests.team("crew", "boss", [{"name": "refund", "workflowRef": "refund"}]))
    local.workflow([step("a", "boss")])
    run = local.start(by=local.user("ron", "runner"))
    local.decide(*asking(local, run))
    return local.cancel(run)


def test_a_workflow_that_an_agent_had_delegated_to_goes_on_too_once_its_gates_are_met(local, delegated):
    runner = local.user("ron", "runner")
    again = local.decide(local.retry(delegated, by=runner))
    assert (local.signal(again, "go")["output"], len(local.calls("echo"))) == ("ok", 1)
    assert local.fork(local.children(again)[1], "paid", by=runner)["requiresAction"]["step"] == "pay"


def test_a_delegated_workflow_that_has_changed_starts_afresh_under_the_same_operations(local, delegated):
    local.workflow([step("pay")], name="refund")
    assert local.retry(delegated)["output"] == "ok"
    first, second = (call.body["run"]["operationId"] for call in local.calls("echo"))
    assert first == second


def test_a_delegated_workflow_that_its_steps_retry_has_carried_on_is_not_retried_alone(local):
    local.workflow([step("pay", next="paid"), signal("paid")], name="refund")
    Hosted(local, "boss", uses(delegate("refund")), Done("ok"))
    local.apply(manifests.team("crew", "boss", [{"name": "refund", "workflowRef": "refund"}]))
    local.workflow([step("a", "boss", timeoutSeconds=5, retries=1, retryDelaySeconds=0)])
    run = local.start()
    local.sleep(6)
    assert (local.signal(run, "go")["output"], len(local.calls("echo"))) == ("ok", 1)
    assert refused(local.retry, local.children(run)[1]) == (409, "not_retryable")
