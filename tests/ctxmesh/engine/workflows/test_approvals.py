"""Steps and whole workflows that wait for a person."""

import pytest

from tests.support.local import held, refused
from tests.support.stage import fan, step


def asking(local, run):
    return [child for child in local.children(run) if child["requiresAction"]]


def test_a_step_waits_for_its_approval_which_is_decided_once_and_recorded(local):
    run = local.run([step("a", next="pay"), step("pay", approval=True, input={"euros": "2 * 21"})])
    assert [run["requiresAction"][key] for key in ("kind", "step", "input")] == ["step_approval", "pay", {"euros": 42}]
    assert local.steps(run) == ["a"]
    local.decide(run)
    assert refused(local.decide, run) == (409, "not_awaiting_action")
    assert (local.rest(run)["status"], local.steps(run)) == ("succeeded", ["a", "pay"])
    [event] = local.events(run, "approval")
    assert (event["data"]["decision"], event["data"]["by"]) == ("approve", "admin")


def test_a_denial_fails_the_step_as_cancelled_which_can_be_caught(local):
    run = local.run([step("pay", approval=True, catch=[{"errors": ["cancelled"], "next": "b"}]), step("b")])
    local.decide(run, "deny")
    assert (local.rest(run)["status"], local.steps(run)) == ("succeeded", ["b"])


def test_a_decision_on_an_earlier_question_does_not_answer_the_next(local):
    run = local.run([step("a", approval=True, next="b"), step("b", approval=True)])
    first = run["requiresAction"]["id"]
    local.decide(run, action_id=first)
    assert local.rest(run)["requiresAction"]["step"] == "b"
    assert refused(local.decide, run, action_id=first) == (409, "not_awaiting_action")


def test_by_editor_takes_an_editor_who_is_not_the_owner(local):
    owner, editor, viewer = local.user("ann", "editor"), local.user("eve", "editor"), local.user("vic", "viewer")
    local.workflow([step("pay", approval={"by": "editor"})])
    run = local.start(by=owner)
    assert [refused(local.decide, run, by=each) for each in (owner, viewer)] == [(403, "forbidden")] * 2
    assert local.decide(run, by=editor)["status"] == "succeeded"


def test_parallel_approvals_at_depth_are_each_decided_on_their_own(local):
    owner = local.user("ann", "runner")
    local.workflow(
        [step("pay", approval={"by": "owner"}, onError="skip"), step("skip", input={"skipped": True})], name="nested"
    )
    local.workflow([fan(parallelism=2), {"name": "body", "workflowRef": "nested"}])
    run = local.start({"items": [0, 1]}, by=owner)
    assert len(asking(local, run)) == 2
    for waiting in asking(local, run):
        local.decide(waiting, "deny" if waiting["item"] else "approve", owner)
    assert local.rest(run)["output"] == [0, {"skipped": True}]


def test_a_bodys_approval_is_asked_for_each_item(local):
    local.workflow([fan(parallelism=2), step("body", approval=True)])
    run = local.start({"items": [0, 1]})
    waiting = asking(local, run)
    assert (len(waiting), local.calls("echo")) == (2, [])
    for each in waiting:
        local.decide(each)
    assert local.rest(run)["output"] == [0, 1]


def test_require_approval_shows_the_spec_and_runs_exactly_that(local):
    local.workflow([step("a", input={"version": 1})])
    approved, denied = local.start(require_approval=True), local.start(require_approval=True)
    assert approved["requiresAction"]["plan"]["steps"][0]["input"] == {"version": 1}
    local.workflow([step("a", input={"version": 2})])
    local.decide(approved), local.decide(denied, "deny")
    assert (local.rest(approved)["output"], local.rest(denied)["status"]) == ({"version": 1}, "cancelled")
    assert len(local.calls("echo")) == 1


def test_an_approval_expires(local):
    run = local.run([step("pay", approval=True)])
    local.sleep(local.engine.env.approval_seconds - 1)
    assert local.get(run)["status"] == "requires_action"
    local.sleep(1)
    assert local.get(run)["status"] == "expired"
    assert (refused(local.decide, run), local.calls("echo")) == ((409, "not_awaiting_action"), [])


@pytest.mark.parametrize(
    ("approval", "owner_role", "may"),
    [(True, "runner", False), ({}, "runner", False), (True, "editor", True), ({"by": "owner"}, "runner", True)],
)
def test_an_owner_decides_only_as_an_editor_or_where_the_gate_says_so(local, approval, owner_role, may):
    owner = local.user("ann", owner_role)
    local.workflow([step("pay", approval=approval)])
    run = local.start(by=owner)
    if may:
        assert local.decide(run, by=owner)["status"] == "succeeded"
    else:
        assert refused(local.decide, run, by=owner) == (403, "forbidden")


def test_a_reason_reaches_the_event_and_the_error(local):
    run = local.run([step("pay", approval=True)])
    local.decide(run, "deny", reason="No receipt")
    assert local.rest(run)["error"]["message"] == "admin denied it: No receipt"
    assert local.events(run, "approval")[0]["data"]["reason"] == "No receipt"


@pytest.mark.parametrize(
    "construct", [fan(), {"name": "fan", "loop": {"do": "body", "until": "true", "maxIterations": 1}}]
)
def test_a_map_or_a_loop_times_out_while_its_body_waits_for_approval(local, construct):
    run = local.run([{**construct, "timeoutSeconds": 0.5}, step("body", approval=True)], {"items": [1]})
    [item] = local.children(run)
    assert (run["error"]["type"], refused(local.decide, item)) == ("timeout", (409, "not_awaiting_action"))
    assert local.calls("echo") == []


def test_an_approver_sees_the_steps_own_input_however_large(local):
    given = {"amount": 5, "note": "x" * 100_000}
    run = local.run([step("pay", approval=True, input={"note": "input.note", "amount": 999999})], given)
    assert run["requiresAction"]["input"] == {**given, "amount": 999999}


def test_the_approver_of_a_map_sees_what_each_item_will_get(local):
    run = local.run([{**fan(), "approval": True}, step("body", input={"cents": "item * 100"})], {"items": [1, 2]})
    assert run["requiresAction"]["input"] == [{"cents": 100}, {"cents": 200}]


@pytest.mark.parametrize(
    "owner", [fan(), {"name": "again", "loop": {"do": "body", "until": "true", "maxIterations": 1}}]
)
def test_an_item_whose_approval_ran_out_is_not_retried_without_one(local, owner):
    local.workflow([owner, step("body", approval={"by": "editor"}, retries=1)])
    run = local.start({"items": [1]})
    local.sleep(31 * 24 * 3600)
    assert (local.get(run)["error"]["type"], local.calls("echo")) == ("timeout", [])


def test_an_approved_item_that_timed_out_before_it_could_start_is_retried(local):
    local.agent("scarce", held, maxConcurrency=1)
    local.start_agent("scarce")
    body = step("body", "scarce", approval=True, timeoutSeconds=5, retries=1, retryDelaySeconds=0)
    local.workflow([{"name": "each", "map": {"over": "[1]", "as": "item", "do": "body"}}, body])
    run = local.start()
    local.decide(local.children(run)[0])
    local.sleep(6)
    local.release("scarce")
    assert [child["status"] for child in local.children(run)] == ["expired", "succeeded"]
