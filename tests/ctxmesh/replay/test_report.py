"""What a replay says of each kind of edit. The runs are real ones, on the pure engine."""

from copy import deepcopy

import pytest

from ctxmesh.engine import checks, transitions
from ctxmesh.replay.report import Report
from tests.support import manifests
from tests.support.local import LocalStage, held
from tests.support.replaying import recording_of, replayer
from tests.support.stage import ANY, failing, fan, step

ROUTING = [
    step("read", branches=[{"when": "steps.read.output.cents > 500", "to": "pay"}], default="thank"),
    step("pay", input={"cents": "steps.read.output.cents"}),
    step("thank"),
]


@pytest.fixture
def local():
    return LocalStage()


def edited(steps, **changes):
    """Return the steps with fields changed, by step. A null removes a field."""
    return [{**deepcopy(each), **changes.get(each["name"], {})} for each in steps]


def replay(local, run, steps, *more, **spec):
    calls = len(local.store.runs)
    result = replayer(local, manifests.workflow("flow", steps, **spec), *more).replay(recording_of(local, run))
    assert len(local.store.runs) == calls
    return result


def said(result):
    return result.verdict, result.finding and result.finding.summary


def test_only_the_runs_that_an_edit_touches_are_reported_and_they_are_grouped(local):
    runs = [local.run(ROUTING, {"cents": cents}) for cents in (100, 600, 2000, 3000)]
    audit = {"when": "steps.read.output.cents > 1000", "to": "audit"}
    steps = [*edited(ROUTING, read={"branches": [audit, *ROUTING[0]["branches"]]}), step("audit")]
    report = Report([replay(local, run, steps) for run in runs])
    [group] = report.groups
    assert (report.summary, group.heading) == ("4 runs: 2 same, 2 unknown", "2 runs: `read` now leads to `audit`")
    assert (group.example.id, group.example.finding.detail) == (
        runs[2]["id"],
        "`audit` needs an answer that was never recorded.",
    )


@pytest.mark.parametrize(
    ("steps", "spec", "expected"),
    [
        (edited(ROUTING, thank={"input": {"a": 1}}), {"description": "Untouched."}, ("same", None)),
        (edited(ROUTING, pay={"input": {"cents": "1"}}), {}, ("changed", "the input of `pay` differs at `cents`")),
        (edited(ROUTING, pay={"agentRef": "other"}), {}, ("changed", "`pay` now calls agent/other")),
        (ROUTING, {"output": {"cents": "1"}}, ("changed", "the output differs at `cents`")),
        ([*edited(ROUTING, pay={"next": "v"}), {"name": "v", "value": 1}], {}, ("changed", "`pay` now leads to `v`")),
        ([step("read")], {}, ("changed", "nothing follows `read` now")),
        ([ROUTING[1] | {"input": None}], {}, ("changed", "`read` no longer runs")),
        (
            edited(ROUTING, pay={"input": {"c": "steps.read.output.euros"}}),
            {},
            ("broken", "`pay` would fail with platform_error"),
        ),
        (
            edited(ROUTING, pay={"outputSchema": {"type": "string"}}),
            {},
            ("broken", "`pay` would fail with agent_error"),
        ),
        (ROUTING, {"budget": {"maxTotalSpawns": 1}}, ("broken", "`pay` would fail with budget_exceeded")),
        (ROUTING, {"inputSchema": {"required": ["id"]}}, ("broken", "the run would be refused as invalid_input")),
        (edited(ROUTING, pay={"agentRef": "absent"}), {}, ("broken", "the run would be refused as unsound")),
        (edited(ROUTING, pay={"approval": True}), {}, ("unknown", "`pay` needs a decision that was never recorded")),
    ],
)
def test_each_kind_of_edit_has_its_verdict(local, steps, spec, expected):
    local.agent("other")
    assert said(replay(local, local.run(ROUTING, {"cents": 600}), steps, **spec)) == expected


def test_an_edit_of_an_agent_is_named_although_no_replay_can_show_its_effect(local):
    run = local.run(ROUTING, {"cents": 600})
    verdicts = [said(replay(local, run, ROUTING, manifests.agent("echo", **spec))) for spec in ({}, {"maxTurns": 3})]
    assert verdicts == [("same", None), ("same", "`read` calls agent/echo, which is edited too")]


def test_an_answer_to_a_changed_input_is_assumed_and_the_report_says_so(local):
    result = replay(local, local.run(ROUTING, {"cents": 600}), edited(ROUTING, pay={"input": {"cents": "1"}}))
    assert (result.assumed, result.finding.detail) == (["pay"], "cents was 600, and is 1.")
    assert "`pay` was assumed" in Report([result]).groups[0].assumption


def test_a_changed_agent_or_guardrail_among_the_files_counts_too(local):
    run = local.run([step("a")], "a secret")
    policy = manifests.manifest(
        "GuardrailPolicy", "p", None, {"patternDenylist": [{"name": "s", "pattern": "secret", "action": "block"}]}
    )
    result = replay(local, run, [step("a")], policy, manifests.agent("echo", guardrailPolicyRef="p"))
    assert said(result) == ("broken", "`a` would fail with guardrail_denied")


def test_answers_follow_their_item_and_visit_into_a_body_or_a_parallel(local):
    local.agent("count", lambda call: {"output": len(local.calls("count"))})
    again = step("again", "count", branches=[{"when": "steps.again.output < 4", "to": "again"}])
    steps = [fan(join="again"), step("body", "count"), again]
    output = {"items": "steps.fan.output", "last": "steps.again.output"}
    run = local.run(steps, {"items": ["x", "y"]}, output=output)
    with_a_catch = [*edited(steps, body={"onError": "spare"}), {"name": "spare", "value": 0}]
    assert said(replay(local, run, with_a_catch, output=output)) == ("same", None)

    reverse = edited(steps, fan={"map": {**steps[0]["map"], "over": "[input.items[1]]"}})
    assert said(replay(local, run, reverse, output=output)) == ("changed", "the input of `body` differs")
    further = edited(steps, again={"branches": [{"when": "steps.again.output < 5", "to": "again"}]})
    assert said(replay(local, run, further, output=output)) == ("unknown", "`again` now leads to `again`")

    run = local.run([step("a", next="b"), step("b")])
    side_by_side = [{"name": "both", "parallel": {"do": ["b", "a"]}}, step("a"), step("b")]
    assert replay(local, run, side_by_side).verdict == "changed"


ASKING = [
    step("pay", approval=True, next="edit"),
    {"name": "edit", "ask": {"prompt": "Well?"}, "input": {"n": "1"}, "outputSchema": ANY, "next": "paid"},
    {"name": "paid", "wait": {"signal": "payment"}, "outputSchema": ANY, "next": "sum"},
    {"name": "sum", "value": "steps.edit.output + steps.paid.output"},
]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("same", None)),
        ({"pay": {"approval": None}}, ("same", "`pay` no longer waits for approval")),
        ({"paid": {"timeoutSeconds": 7200}}, ("same", None)),
        ({"sum": {"value": "steps.edit.output"}}, ("changed", "the output differs")),
        ({"edit": {"input": {"n": "2"}}}, ("changed", "the input of `edit` differs at `n`")),
        ({"paid": {"timeoutSeconds": 60}}, ("broken", "`paid` would fail with timeout")),
        ({"pay": {"approval": {"timeoutSeconds": 60}}}, ("broken", "`pay` would fail with timeout")),
        (
            {"edit": {"outputSchema": {"type": "string", "maxLength": 1}}},
            ("unknown", "`edit` would refuse what it was given"),
        ),
    ],
)
def test_decisions_answers_and_signals_come_as_late_as_they_came(local, changes, expected):
    run = local.run(ASKING)
    for act in (
        lambda: local.decide(run),
        lambda: local.decide(run, output="x" * 5000),
        lambda: local.signal(run, "payment", "y"),
    ):
        local.sleep(3600)
        act()
    assert said(replay(local, run, edited(ASKING, **changes))) == expected


def test_an_answer_is_kept_although_the_branch_that_read_it_failed(local):
    steps = [
        {
            "name": "q",
            "ask": {"prompt": "?"},
            "outputSchema": ANY,
            "branches": [{"when": "steps.q.output.ok", "to": ""}],
        }
    ]
    run = local.decide(local.run(steps), output={"okay": True})
    mended = edited(steps, q={"branches": [{"when": "steps.q.output.okay", "to": ""}]})
    assert [said(replay(local, run, each)) for each in (steps, mended)] == [
        ("same", None),
        ("changed", "`q` now succeeds"),
    ]


def test_a_timeout_is_judged_by_how_long_the_answer_took(local):
    local.agent("slow", held, timeoutSeconds=3600)
    steps = [step("a", "slow", timeoutSeconds=600)]
    local.workflow(steps)
    answered, expired = local.start(), local.start()
    local.sleep(400)
    local.answer(local.children(answered)[0], {"output": 1})
    local.sleep(400)
    verdicts = {
        seconds: [
            replay(local, run, edited(steps, a={"timeoutSeconds": seconds})).verdict for run in (answered, expired)
        ]
        for seconds in (300, 500, 600, 900)
    }
    assert verdicts == {300: ["broken", "same"], 500: ["same", "same"], 600: ["same", "same"], 900: ["same", "unknown"]}


def test_a_retry_that_was_not_needed_or_not_made(local):
    local.agent("flaky", lambda call: {"output": 1} if len(local.calls("flaky")) == 2 else failing()(call))
    steps = [step("a", "flaky", retries=1, retryDelaySeconds=600, timeoutSeconds=1)]
    mended, failed = local.run(steps), local.run(steps)
    verdicts = [
        [replay(local, run, edited(steps, a={"retries": n})).verdict for run in (mended, failed)] for n in range(3)
    ]
    assert verdicts == [["broken", "changed"], ["same", "same"], ["same", "unknown"]]


def test_an_answer_that_the_old_schema_refused_is_unknown_under_a_new_one(local):
    run = local.run([step("a", outputSchema={"type": "string"})], 5)
    assert replay(local, run, [step("a", outputSchema={"type": "number"})]).verdict == "unknown"


def test_a_cancelled_run_does_not_hide_what_it_would_now_have_gone_on_to(local):
    run = local.cancel(local.run([step("a", approval=True)]))
    assert [replay(local, run, [step("a", approval=gated)]).verdict for gated in (True, False)] == ["same", "unknown"]


def test_a_run_that_its_own_spec_cannot_explain_is_unknown_and_never_broken(local):
    rita = local.user("rita", "runner")
    local.workflow(steps := [step("a", approval=True)])
    run = local.start(by=rita)
    local.user("rita", None)
    assert local.decide(run)["error"]["type"] == "platform_error"
    assert said(replay(local, run, steps)) == ("unknown", "the run cannot be reproduced on its own spec")


def test_a_change_within_a_nested_workflow_is_named_by_both_steps(local):
    local.workflow([step("a")], "inner")
    run = local.run(steps := [{"name": "outer", "workflowRef": "inner"}], {"n": 1})
    result = replay(local, run, steps, manifests.workflow("inner", [step("a", input={"n": "2"})]))
    assert said(result) == ("changed", "the input of `outer/a` differs at `n`")


@pytest.mark.parametrize("outer", ["outer", "around-flow"])
def test_a_nested_run_that_met_the_budget_around_it_is_the_same_whatever_the_names(local, outer):
    local.workflow(steps := [step("a", next="b"), step("b", next="c"), step("c")])
    local.workflow([{"name": "inner", "workflowRef": "flow"}], outer, budget={"maxTotalSpawns": 3})
    nested = local.children(local.start(name=outer))[0]
    assert nested["error"]["type"] == "budget_exceeded"
    assert said(replay(local, nested, steps)) == ("same", None)


def test_the_messages_by_which_stored_runs_are_told_apart_keep_their_words():
    """Runs that earlier releases stored have these words, and nothing else says why they ended."""
    assert transitions.UNNEEDED == "Its parent no longer needs it."
    assert transitions.TIMED_OUT == "It did not finish within its timeout"
    assert checks.MISMATCH == "The output does not fit its schema"
