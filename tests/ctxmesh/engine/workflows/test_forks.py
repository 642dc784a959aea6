"""Forks: what they reuse, and which gates they meet again."""

import pytest

from ctxmesh.errors import Refusal
from tests.support import manifests
from tests.support.local import refused
from tests.support.stage import failing, fan, step
from tests.support.teams import asks, delegate, form_team

STEPS = [
    step("a", next="fan"),
    fan(over="steps.a.output.items", join="z"),
    step("body"),
    step("z", "last", input={"all": "steps.fan.output"}),
]


@pytest.fixture
def failed(local):
    local.agent("last", failing())
    run = local.run(STEPS, {"items": [1, 2]})
    local.agent("last")
    return run


def test_a_fork_reuses_what_came_before_its_step_and_links_to_its_source(local, failed):
    forked = local.fork(failed, "z")
    assert (forked["output"], forked["forkedFromRunId"]) == ({"all": [1, 2]}, failed["id"])
    again = local.fork(forked, "z")
    assert (again["output"], local.steps(again), len(local.calls("echo"))) == ({"all": [1, 2]}, ["z"], 3)
    assert local.get(failed) == {**failed, "forkRunIds": [forked["id"]]}


def test_a_body_stands_for_its_map(local, failed):
    assert local.steps(local.rest(local.fork(failed, "body"))) == ["body", "body", "z"]


def test_a_fork_takes_the_pinned_spec_unless_it_asks_for_todays(local, failed):
    local.workflow([*STEPS[:3], step("z", "last", input={"count": "size(steps.fan.output)"})])
    assert local.rest(local.fork(failed, "z"))["output"] == {"all": [1, 2]}
    assert local.rest(local.fork(failed, "z", latest=True))["output"] == {"count": 2}


def test_reused_outputs_must_fit_todays_schemas(local, failed):
    local.workflow([*STEPS[:2], step("body", outputSchema={"type": "string"}), STEPS[3]])
    with pytest.raises(Refusal) as caught:
        local.fork(failed, "z", latest=True)
    assert [fault.where for fault in caught.value.faults] == ["steps.fan.output[0]", "steps.fan.output[1]"]


def test_a_fork_asks_for_approval_again(local):
    run = local.run([step("a", next="pay"), step("pay", approval=True)])
    local.decide(run)
    assert local.rest(local.fork(local.rest(run), "pay"))["status"] == "requires_action"


def test_only_a_workflow_forks_and_only_from_a_step_that_it_came_to(local, failed):
    with pytest.raises(Refusal, match="it came to a, fan, z"):
        local.fork(failed, "nowhere")
    assert refused(local.fork, local.children(failed)[0], "a") == (422, "not_a_workflow")


@pytest.fixture
def runner(local):
    local.agent("payer", directInvoke=False)
    return local.user("ron", "runner")


def approved(local, run):
    """Approve all that the run asks for, and return it at its end."""
    while asking := [each for each in (local.get(run), *local.children(run)) if each["requiresAction"]]:
        local.decide(asking[0])
    assert local.get(run)["finishedAt"]
    return local.get(run)


def asked(local, run):
    return (local.rest(run)["requiresAction"] or {}).get("step")


PAY = step("pay", "payer", input={"euros": 900})


def test_one_approval_buys_one_payment_however_a_run_is_forked(local, runner):
    local.workflow([step("audit", approval={"by": "editor"}, next="pay"), PAY])
    run = approved(local, local.start(by=runner))
    first = local.rest(local.fork(run, "pay", by=runner))
    shown = {key: first["requiresAction"][key] for key in ("step", "by", "fromStep", "input")}
    assert shown == {"step": "audit", "by": "editor", "fromStep": "pay", "input": {"euros": 900}}
    second = local.rest(local.fork(first, "pay", by=runner, latest=True))
    assert (refused(local.decide, second, by=runner)[0], len(local.calls("payer"))) == (403, 1)

    local.decide(first, "deny"), local.decide(second)
    assert [local.rest(each)["status"] for each in (first, second)] == ["cancelled", "succeeded"]
    assert (asked(local, local.fork(second, "pay", by=runner)), len(local.calls("payer"))) == ("audit", 2)


@pytest.mark.parametrize(
    ("by", "role", "expected"), [("owner", "runner", None), (None, "editor", None), (None, "runner", "audit")]
)
def test_a_gate_that_the_forker_may_decide_alone_is_not_asked_again(local, runner, by, role, expected):
    forker = local.user("fay", role)
    local.workflow([step("audit", approval={"by": by}, next="pay"), PAY])
    assert asked(local, local.fork(approved(local, local.start(by=forker)), "pay", by=forker)) == expected


def test_a_gate_inside_a_nested_workflow_or_on_a_tool_is_asked_again(local, runner):
    local.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"requireApproval": ["delegate_to"]}})
    form_team(local, "boss", ["echo"])
    local.workflow([step("audit", approval=True)], name="checks")
    local.workflow([{"name": "a", "workflowRef": "checks", "next": "b"}, step("b", "boss", next="pay"), PAY])
    forked = local.fork(approved(local, local.start(by=runner)), "pay", by=runner)
    assert asked(local, forked) == "audit"
    local.decide(forked)
    assert asked(local, forked) == "b"


def routed(above, **pay):
    branches = [{"when": f"input.euros > {above}", "to": "audit"}]
    return [step("read", branches=branches, default="pay"), step("audit", approval=True, next="pay"), {**PAY, **pay}]


@pytest.mark.parametrize(
    ("today", "from_step", "latest", "expected"),
    [
        (routed(500), "pay", False, None),
        (routed(1), "pay", False, "audit"),
        (routed(1), "pay", True, "audit"),
        (routed(1), "read", False, "audit"),
        (routed(500, retries=1), "read", False, None),
        (routed(500, approval=True), "read", False, "pay"),
    ],
)
def test_a_fork_meets_the_gates_that_a_fresh_run_could(local, runner, today, from_step, latest, expected):
    local.workflow(routed(500))
    run = local.rest(local.start({"euros": 5}, by=runner))
    local.workflow(today)
    assert asked(local, local.fork(run, from_step, by=runner, latest=latest)) == expected


def test_a_fork_is_refused_what_a_fresh_start_cannot_reach(local, runner):
    local.workflow([PAY])
    run = local.rest(local.start(by=runner))
    local.workflow([step("pay")])
    assert refused(local.fork, run, "pay", by=runner) == (403, "direct_invoke_denied")
    local.delete("Workflow", "flow")
    assert (refused(local.fork, run, "pay"), len(local.calls("payer"))) == ((404, "not_found"), 1)


def branching(*branches):
    """Return steps in which `audit` does not lead to `pay`."""
    branches = [{"when": f"input.euros > {above}", "to": to} for above, to in branches]
    return [step("read", branches=branches, default="pay"), step("audit", approval=True), PAY]


@pytest.mark.parametrize(
    ("then", "today", "from_step", "latest"),
    [
        ([step("read", next="pay"), PAY], branching((100, "audit")), "pay", True),
        (branching((0, "pay"), (100, "audit")), branching((100, "audit"), (0, "pay")), "read", False),
    ],
    ids=["a new branch before it", "branches in another order"],
)
def test_a_fork_does_not_keep_an_old_route_round_a_gate(local, runner, then, today, from_step, latest):
    local.workflow(then)
    run = local.rest(local.start({"euros": 500}, by=runner))
    local.workflow(today)
    assert asked(local, local.fork(run, from_step, by=runner, latest=latest)) == "audit"


def test_a_fork_on_todays_spec_asks_only_once_for_a_gate_on_a_later_route(local, runner):
    local.workflow(routed(500))
    run = local.rest(local.start({"euros": 5}, by=runner))
    local.workflow(routed(1))
    assert len(local.events(approved(local, local.fork(run, "read", by=runner, latest=True)), "approval")) == 1


def test_a_fork_does_not_keep_a_nested_workflows_old_route_round_a_gate(local, runner):
    local.workflow(branching((1000, "audit")), name="inner")
    local.workflow([{"name": "nested", "workflowRef": "inner"}])
    run = local.rest(local.start({"euros": 500}, by=runner))
    local.workflow(branching((100, "audit")), name="inner")
    assert (asked(local, local.fork(run, "nested", by=runner)), len(local.calls("payer"))) == ("audit", 1)


def test_the_gate_of_a_workflow_that_an_earlier_step_delegated_to_is_asked_again(local, runner):
    local.agent("boss", asks(delegate("check")))
    local.workflow([step("sign", approval=True)], name="check")
    local.apply(manifests.team("crew", "boss", [{"name": "check", "workflowRef": "check"}]))
    local.workflow([step("vet", "boss", next="pay"), PAY])
    assert asked(local, local.fork(approved(local, local.start(by=runner)), "pay", by=runner)) == "vet"


@pytest.mark.parametrize(("tool", "expected"), [("delegate_to", "vet"), ("never_called", None)])
def test_a_fork_asks_for_the_approval_that_an_earlier_steps_tool_needs_today(local, runner, tool, expected):
    local.agent("boss", asks(delegate("echo")))
    form_team(local, "boss", ["echo"])
    local.workflow([step("vet", "boss", next="pay"), PAY])
    run = local.rest(local.start(by=runner))
    local.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"requireApproval": [tool]}})
    assert asked(local, local.fork(run, "pay", by=runner)) == expected


def test_a_pinned_fork_is_held_to_todays_budget(local):
    steps = [fan(), step("body")]
    run = local.run(steps, {"items": [*range(10)]})
    local.workflow(steps, budget={"maxTotalSpawns": 2})
    assert (run["status"], local.fork(run, "fan")["error"]["type"]) == ("succeeded", "budget_exceeded")
