"""Waits for a time or a signal, questions to people, and the time limits of both and of approvals."""

from datetime import timedelta
from uuid import UUID

import pytest

from ctxmesh.engine import transitions
from ctxmesh.engine.workflows.signals import MAX_KEPT_SIGNALS
from ctxmesh.errors import Refusal
from tests.support import manifests
from tests.support.local import held, refused
from tests.support.stage import fan, step
from tests.support.steps import ask, asking, parallel, signal, value, wait
from tests.support.teams import asks, delegate

DAY = 24 * 3600
ON_TIMEOUT = {"catch": [{"errors": ["timeout"], "next": "late"}]}
LATE = value("late", "error.node")
NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def start(local, steps, input=None, **spec):
    local.workflow(steps, **spec)
    return local.start(input)


@pytest.mark.parametrize(
    "how",
    [
        {"seconds": 90.5},
        {"seconds": "input.n + 0.5"},
        {"until": "'2030-01-01T01:01:30.5+01:00'"},
        {"until": "timestamp('2030-01-01T00:00:00Z') + duration('90.5s')"},
    ],
)
def test_a_wait_ends_at_its_time_and_not_before(local, how):
    run = start(local, [wait("pause", how, next="a"), step("a")], {"n": 90})
    assert (run["status"], run["waitingFor"]["reason"]) == ("waiting", "timer")
    assert "2030-01-01T00:01:30.5Z" in run["waitingFor"]["message"]
    local.sleep(90)
    local.engine.on_run(UUID(run["id"]), lambda uow, it: transitions.resume(uow, it))
    assert local.get(run)["status"] == "waiting"
    local.sleep(0.5)
    assert local.get(run)["status"] == "succeeded"


def test_a_time_that_has_passed_is_no_wait(local):
    assert start(local, [wait("pause", {"until": "'2001-01-01T00:00:00Z'"})])["status"] == "succeeded"


@pytest.mark.parametrize(
    ("field", "given", "problem"),
    [
        ("seconds", -1, "is not a number of seconds"),
        ("seconds", True, "is not a number of seconds"),
        ("seconds", "5", "is not a number of seconds"),
        ("seconds", 10**400, "more than a year"),
        ("until", "2032-01-01T00:00:00Z", "more than a year"),
        ("until", "2030-13-45T00:00:00Z", "is not a timestamp"),
        ("until", "0001-01-01T00:00:00+10:00", "is not a timestamp"),
        ("until", 5, "is not a timestamp"),
    ],
)
def test_a_time_that_makes_no_sense_fails_the_step(local, field, given, problem):
    error = start(local, [wait("pause", {field: "input.x"})], {"x": given})["error"]
    assert (error["type"], error["node"], problem in error["message"]) == ("platform_error", "pause", True)


@pytest.mark.parametrize(
    "slow",
    [
        wait("slow", {"seconds": 99 * DAY}, timeoutSeconds=60 * DAY),
        signal("slow", timeoutSeconds=60 * DAY),
        ask("slow", timeoutSeconds=60 * DAY),
        step("slow", approval={"timeoutSeconds": 60 * DAY}, retries=1),
    ],
)
@pytest.mark.parametrize("owner", [[], [fan("slow")]], ids=["on its own", "in a body"])
def test_a_time_limit_fails_the_step_as_timeout_which_can_be_caught(local, owner, slow):
    run = start(local, [*owner, slow | ON_TIMEOUT, LATE], {"items": [1]})
    local.sleep(60 * DAY - 1)
    assert local.get(run)["finishedAt"] is None
    local.sleep(1)
    assert (local.get(run)["output"], local.calls("echo")) == (["slow"] if owner else "slow", [])


def test_a_decision_that_comes_too_late_is_refused_even_before_the_timer_has_fired(local):
    run = start(local, [step("pay", approval={"timeoutSeconds": 60})])
    assert run["requiresAction"]["expiresAt"] == "2030-01-01T00:01:00+00:00"
    local.runtime.now += timedelta(seconds=60)
    assert refused(local.decide, run) == (409, "not_awaiting_action")


def test_an_approval_that_comes_in_time_leaves_no_timeout_behind(local):
    local.agent("slow", held)
    run = start(local, [step("pay", "slow", approval={"timeoutSeconds": 5})])
    local.decide(run)
    local.sleep(10)
    local.release("slow")
    assert (local.get(run)["status"], len(local.calls("slow"))) == ("succeeded", 1)


def test_the_approval_of_a_plain_body_has_its_time_limit_for_each_item(local):
    body = step("body", approval={"timeoutSeconds": 5}, retries=1)
    run = start(local, [fan(completion="settled", parallelism=2), body], {"items": [1, 2]})
    local.decide(asking(local, run)[0])
    local.sleep(5)
    first, second = local.get(run)["output"]
    assert (first, second["error"]["type"]) == ({"output": 1}, "timeout")


def test_the_workflows_timeout_ends_a_wait_and_says_what_it_was(local):
    run = local.run([signal("paid") | ON_TIMEOUT, LATE], timeoutSeconds=5)
    assert (run["status"], "waits for the signal 'go'" in run["error"]["message"]) == ("expired", True)


# Signals


def test_a_signals_payload_is_the_steps_output_and_is_recorded(local):
    run = start(local, [signal("paid", next="total"), value("total", "steps.paid.output * 2")])
    assert (run["status"], run["waitingFor"]["reason"]) == ("waiting", "signal")
    assert local.signal(run, "go", 21)["output"] == 42
    [event] = local.events(run, "signal")
    assert [event["data"][key] for key in ("name", "by", "payload")] == ["go", "admin", 21]
    assert refused(local.signal, run, "go", 1) == (409, "run_finished")


def test_early_signals_are_kept_and_each_is_used_once_in_order(local):
    local.agent("slow", held)
    steps = [step("a", "slow", next="fan"), fan(parallelism=2), signal("body")]
    run = start(local, steps, {"items": [*range(5)]})
    for payload in (None, "b", "c"):
        local.signal(run, "go", payload)
    local.release("slow")
    local.signal(run, "go", "d")
    assert local.get(run)["status"] == "waiting"
    assert local.signal(run, "go", "e")["output"] == [None, *"bcde"]


@pytest.mark.parametrize("is_early", [False, True])
def test_a_signal_reaches_a_step_at_any_depth(local, is_early):
    local.workflow([parallel("paid", "b"), signal("paid"), step("b")], name="nested")
    steps = [wait("pause", {"seconds": int(is_early)}, next="fan"), fan(), {"name": "body", "workflowRef": "nested"}]
    run = start(local, steps, {"items": [1]})
    local.signal(run, "go", "cash")
    assert local.rest(run)["output"] == [{"paid": "cash", "b": 1}]


def test_a_signal_to_one_body_reaches_that_body_alone(local):
    steps = [fan(parallelism=2, join="end"), signal("body"), signal("end", "other")]
    run = start(local, steps, {"items": [0, 1]}, output="steps.fan.output")
    second = local.children(run)[1]
    assert refused(local.signal, second, "other") == (422, "unknown_signal")
    local.signal(second, "go", "second"), local.signal(run, "go", "first")
    assert local.signal(run, "other")["output"] == ["first", "second"]


@pytest.mark.parametrize("seconds", [0, 60], ids=["awaited", "early"])
def test_a_signal_reaches_a_workflow_that_an_agent_has_delegated_to(local, seconds):
    local.agent("boss", asks(delegate("check")))
    local.workflow([wait("pause", {"seconds": seconds}, next="paid"), signal("paid")], name="check")
    local.apply(manifests.team("crew", "boss", [{"name": "check", "workflowRef": "check"}]))
    run = local.start_team()
    assert refused(local.signal, run, "og") == (422, "unknown_signal")
    assert local.rest(local.signal(run, "go", 1))["status"] == "succeeded"


def test_early_signals_to_a_team_are_shared_among_the_workflows_that_it_has_delegated_to(local):
    local.agent("boss", asks([delegate("first"), delegate("second")]))
    for name, seconds in {"first": 60, "second": 120}.items():
        local.workflow([wait("pause", {"seconds": seconds}, next="paid"), signal("paid")], name=name)
    local.apply(manifests.team("crew", "boss", [{"name": name, "workflowRef": name} for name in ("first", "second")]))
    run = local.signal(local.signal(local.start_team(), "go", 1), "go", 2)
    local.sleep(120)
    assert [child["output"] for child in local.children(run)] == [1, 2]


@pytest.mark.parametrize("waiting", [signal("a"), ask("a")], ids=["signal", "question"])
def test_a_long_time_limit_is_told_in_plain_figures(local, waiting):
    run = start(local, [{**waiting, "timeoutSeconds": 14 * DAY}])
    local.sleep(14 * DAY)
    assert local.get(run)["error"]["message"].endswith(" 1,209,600 s.")


@pytest.mark.parametrize("seconds", [0, 60], ids=["awaited", "early"])
def test_a_signal_with_an_unknown_name_or_an_unfit_payload_is_refused_and_changes_nothing(local, seconds):
    run = start(
        local, [wait("pause", {"seconds": seconds}, next="paid"), signal("paid", "payment", outputSchema=NUMBER)]
    )
    with pytest.raises(Refusal, match="did you mean 'payment'"):
        local.signal(run, "paymnet", 1)
    with pytest.raises(Refusal, match="outputSchema of step 'paid': payload") as caught:
        local.signal(run, "payment", "five")
    assert (caught.value.status, local.events(run, "signal")) == (422, [])


def test_a_kept_signal_is_left_for_a_step_whose_schema_it_fits(local):
    waits = [signal("a", outputSchema=NUMBER, next="b"), signal("b", outputSchema=TEXT)]
    run = start(local, [wait("pause", {"seconds": 1}, next="a"), *waits], output="[steps.a.output, steps.b.output]")
    local.signal(run, "go", "text"), local.signal(run, "go", 1)
    assert local.rest(run)["output"] == [1, "text"]


def test_a_signal_that_comes_after_the_timeout_does_not_undo_it(local):
    run = start(local, [signal("paid", timeoutSeconds=5) | ON_TIMEOUT, LATE])
    local.runtime.now += timedelta(seconds=5)
    local.signal(run, "go", "cash")
    assert local.rest(run)["output"] == "paid"


def test_only_so_many_signals_are_kept(local):
    run = start(local, [signal("first", "other", next="a"), signal("a")])
    for _ in range(MAX_KEPT_SIGNALS):
        local.signal(run, "go")
    assert refused(local.signal, run, "go") == (429, "too_many_signals")
    assert local.signal(run, "other")["status"] == "succeeded"


# Questions


def test_an_answer_that_fits_is_the_steps_output(local):
    edit = ask("edit", input={"n": "input + 1"}, outputSchema=NUMBER, next="end")
    run = start(local, [edit, value("end", "steps.edit.output * 2")], 1)
    shown = {key: run["requiresAction"][key] for key in ("kind", "prompt", "input", "schema", "step")}
    assert shown == {"kind": "input", "prompt": "Is it right?", "input": {"n": 2}, "schema": NUMBER, "step": "edit"}
    assert refused(local.decide, run, output="five")[0] == 422
    assert (local.decide(run, output=5)["output"], local.children(run)) == (10, [])


def test_a_denied_question_fails_its_step_as_cancelled(local):
    run = start(local, [ask("edit", onError="no"), value("no", "[error.type, error.message]")])
    assert local.decide(run, "deny", reason="Spam")["output"] == ["cancelled", "admin denied it: Spam"]


@pytest.mark.parametrize(("by", "may"), [(None, False), ("owner", True), ("editor", False)])
def test_by_says_who_may_answer_and_whom_a_fork_must_ask_again(local, by, may):
    runner = local.user("ron", "runner")
    local.workflow([ask("edit", by, next="pay"), step("pay")])
    run = local.start(by=runner)
    if not may:
        assert refused(local.decide, run, by=runner, output=1) == (403, "forbidden")
    local.decide(run, output=1, **({"by": runner} if may else {}))
    assert local.fork(run, "pay", by=runner)["status"] == ("succeeded" if may else "requires_action")


def test_a_question_behind_an_approval_asks_for_both(local):
    run = start(local, [ask("edit", approval=True)])
    assert local.decide(run)["requiresAction"]["kind"] == "input"
    assert local.decide(run, output=1)["output"] == 1


def test_a_question_in_a_body_that_nobody_answers_expires_that_item_and_names_its_step(local):
    run = start(local, [fan(completion="settled"), step("body", next="edit"), ask("edit")], {"items": [1]})
    local.sleep(local.engine.env.approval_seconds)
    [item] = local.get(run)["output"]
    assert (item["error"]["type"], item["error"]["node"]) == ("timeout", "edit")


def test_a_question_that_expires_is_not_called_an_approval(local):
    run = start(local, [ask("a")])
    local.sleep(30 * DAY)
    assert local.get(run)["error"]["message"] == "Nobody answered in time."
