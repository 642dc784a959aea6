"""Approvals over HTTP: who sees and decides them, racing decisions, and the audit log."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stage import Stage, fan, refusal, step
from tests.support.waiting import eventually


def inbox(stage, api):
    return [
        run for run in api.get("/api/approvals?limit=1000").json()["results"] if run["namespace"] == stage.namespace
    ]


def test_a_step_waits_for_its_approval_which_is_decided_once_and_recorded(stage):
    run = stage.run([step("a", next="pay"), step("pay", approval=True, input={"euros": "2 * 21"})])
    assert [run["requiresAction"][key] for key in ("kind", "step", "input")] == ["step_approval", "pay", {"euros": 42}]
    assert stage.steps(run) == ["a"]
    with ThreadPoolExecutor(6) as pool:
        answers = sorted(pool.map(lambda _: stage.decide(run).status_code, range(6)))
    assert answers == [200, *[409] * 5]
    assert (stage.rest(run)["status"], stage.steps(run)) == ("succeeded", ["a", "pay"])
    [event] = stage.events(run, "approval")
    assert (event["data"]["decision"], event["data"]["by"]) == ("approve", "admin")


def test_a_decision_on_an_earlier_question_does_not_answer_the_next(stage):
    run = stage.run([step("a", approval=True, next="b"), step("b", approval=True)])
    first = run["requiresAction"]["id"]
    stage.decide(run, actionId=first)
    assert stage.rest(run)["requiresAction"]["step"] == "b"
    assert refusal(stage.decide(run, actionId=first)) == (409, "not_awaiting_action")


def test_by_editor_takes_an_editor_who_is_not_the_owner(stage):
    owner, editor, viewer = stage.client("ann", "editor"), stage.client("eve", "editor"), stage.client("vic", "viewer")
    stage.workflow([step("pay", approval={"by": "editor"})])
    run = stage.rest(stage.start(api=owner))
    assert [len(inbox(stage, api)) for api in (owner, viewer, editor)] == [0, 0, 1]
    assert [stage.decide(run, api=api).status_code for api in (owner, viewer, editor)] == [403, 403, 200]


def test_parallel_approvals_at_depth_are_each_decided_on_their_own(stage):
    owner = stage.client("ann", "runner")
    stage.workflow(
        [step("pay", approval={"by": "owner"}, onError="skip"), step("skip", input={"skipped": True})], name="nested"
    )
    stage.workflow([fan(parallelism=2), {"name": "body", "workflowRef": "nested"}])
    run = stage.start({"items": [0, 1]}, api=owner)
    for waiting in eventually(lambda: len(found := inbox(stage, owner)) == 2 and found):
        stage.decide(waiting, "deny" if waiting["item"] else "approve", owner)
    assert stage.rest(run)["output"] == [0, {"skipped": True}]


def test_require_approval_shows_the_spec_and_runs_exactly_that(stage):
    stage.workflow([step("a", input={"version": 1})])
    approved, denied = stage.start(requireApproval=True), stage.start(requireApproval=True)
    assert approved["requiresAction"]["plan"]["steps"][0]["input"] == {"version": 1}
    stage.workflow([step("a", input={"version": 2})])
    stage.decide(approved), stage.decide(denied, "deny")
    assert (stage.rest(approved)["output"], stage.rest(denied)["status"]) == ({"version": 1}, "cancelled")
    assert len(stage.calls("echo")) == 1


def test_an_agent_cannot_approve(stage):
    run = stage.run([step("a", next="pay"), step("pay", approval=True)])
    token = stage.calls("echo")[0].headers["Authorization"].removeprefix("Bearer ")
    assert stage.decide(run, api=stage.platform.http(token)).status_code == 401


def test_a_runner_has_no_way_round_a_gate(stage):
    runner = stage.client("ann", "runner")
    stage.agent("payer", directInvoke=False)
    stage.workflow([step("gate", approval={"by": "editor"}, next="pay"), step("pay", "payer")])
    run = stage.rest(stage.start(api=runner))
    inline = {"registryRef": "main", "steps": [step("pay", "payer")]}
    assert refusal(stage.post("/api/runs", runner, agent="payer")) == (403, "direct_invoke_denied")
    assert refusal(stage.post("/api/conversations", runner, agent="payer")) == (403, "direct_invoke_denied")
    assert refusal(stage.post("/api/workflows/runs", runner, spec=inline)) == (403, "direct_invoke_denied")
    assert runner.post(f"/api/runs/{run['id']}/fork", json={"fromStep": "pay"}).status_code == 422
    assert stage.calls("payer") == []


def test_an_approval_expires(new_platform, agents):
    stage = Stage(new_platform(env={"CTXMESH_APPROVAL_SECONDS": "0.5"}), agents, "default")
    stage.workflow([step("pay", approval=True)])
    run = stage.start()
    eventually(lambda: stage.get(run)["status"] == "expired")
    assert (refusal(stage.decide(run)), stage.calls("echo")) == ((409, "not_awaiting_action"), [])


@pytest.mark.parametrize(
    ("approval", "owner_role", "may"),
    [(True, "runner", False), ({}, "runner", False), (True, "editor", True), ({"by": "owner"}, "runner", True)],
)
def test_an_owner_decides_only_as_an_editor_or_where_the_gate_says_so(stage, approval, owner_role, may):
    owner = stage.client("ann", owner_role)
    stage.workflow([step("pay", approval=approval)])
    run = stage.rest(stage.start(api=owner))
    assert (len(inbox(stage, owner)), stage.decide(run, api=owner).status_code) == ((1, 200) if may else (0, 403))


def test_a_reason_reaches_the_event_the_audit_log_and_the_error(stage):
    run = stage.run([step("pay", approval=True)])
    stage.decide(run, "deny", reason="No receipt")
    assert stage.rest(run)["error"]["message"] == "admin denied it: No receipt"
    assert stage.events(run, "approval")[0]["data"]["reason"] == "No receipt"
    [(detail,)] = stage.platform.sql("SELECT detail FROM registry_auditentry WHERE target = %s", [f"Run/{run['id']}"])
    assert "No receipt" in detail


def test_an_approver_sees_the_steps_own_input_however_large(stage):
    given = {"amount": 5, "note": "x" * 100_000}
    run = stage.run([step("pay", approval=True, input={"note": "input.note", "amount": 999999})], given)
    assert run["requiresAction"]["input"] == {**given, "amount": 999999}
