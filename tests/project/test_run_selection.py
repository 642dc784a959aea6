"""The commands that label runs, find them, and act on many at once."""

import json

import pytest
from click.testing import CliRunner

from ctxmesh.cli.main import main
from ctxmesh.cli.terminal import selection
from ctxmesh.errors import Refusal
from ctxmesh.wire import Run
from tests.support.agents import echo, hang
from tests.support.stage import Gate, failing, step
from tests.support.teams import Talk, asks, form_team, hand_off


@pytest.fixture
def ctxmesh(platform, namespace):
    env = {**{name: platform.env[name] for name in ("CTXMESH_URL", "CTXMESH_TOKEN")}, "CTXMESH_NAMESPACE": namespace}
    return lambda *arguments, input=None: CliRunner().invoke(main, arguments, input, env, catch_exceptions=False)


def ids(result):
    return [each["id"] for each in json.loads(result.stdout)]


def test_a_run_and_a_chat_are_labelled_found_and_erased(ctxmesh, stage):
    run_id = ctxmesh("run", "agent/echo", "-l", "order=A=17", "--label", "shop=é", "--no-wait").stdout.strip()
    turn = json.loads(ctxmesh("chat", "agent/echo", "-l", "shop=é", "-o", "json", input="Hello\n").stdout)
    stage.rest({"id": run_id})

    assert ctxmesh("get", "runs", "-l", "order=A=17").stdout.splitlines()[1].endswith("order=A=17,shop=é")
    recent = ("--label", "shop=é", "--user", "admin", "--agent", "echo", "--created-after", "1h")
    assert ids(ctxmesh("get", "runs", *recent, "-o", "json")) == [turn["id"], run_id]
    assert ids(ctxmesh("get", "runs", "--created-before", turn["createdAt"], "-o", "json")) == [run_id]

    listed = [ids(ctxmesh("get", "conversations", "--user", user, "-o", "json")) for user in ("admin", "nobody", "")]
    assert listed == [[turn["conversationId"]], [], []]
    assert ctxmesh("get", "conversation", turn["conversationId"]).stdout.splitlines()[1].split()[1:3] == [
        "echo",
        "admin",
    ]

    erased = ctxmesh("delete", f"run/{run_id}", f"conversation/{turn['conversationId']}")
    assert (erased.exit_code, ctxmesh("get", "runs").stdout, ctxmesh("delete", "run", run_id).exit_code) == (0, "", 1)


def test_cancel_stops_a_turn_that_hands_off_after_it_was_listed(ctxmesh, stage, monkeypatch):
    stage.agent("desk", desk := Gate(asks(hand_off("slow"))))
    stage.agent("slow", hang)
    form_team(stage, {"agentRef": "desk", "transferTo": ["slow"]}, ["slow"])
    run = Talk(stage).send("Hello")
    monkeypatch.setattr(selection, "show", lambda *_: (desk.open(), stage.rest(run)))
    assert ctxmesh("cancel", "--team", "crew", "--yes").exit_code == 0
    assert stage.get({"id": stage.get(run)["handoffToRunId"]})["status"] == "cancelled"


def test_cancel_lists_what_matches_and_acts_only_with_yes(ctxmesh, stage):
    stage.agent("slow", hang)
    ended = stage.rest(stage.start_agent("echo", labels={"batch": "1"}))
    *chosen, other = (stage.start_agent("slow", labels={"batch": batch}) for batch in "112")

    listed = ctxmesh("cancel", "--label", "batch=1")
    assert [run["id"] in listed.stdout for run in (*chosen, ended, other)] == [True, True, False, False]
    assert (listed.exit_code, "Add --yes to cancel 2 runs." in listed.stderr) == (1, True)
    assert [stage.get(run)["finishedAt"] for run in chosen] == [None, None]

    assert ctxmesh("cancel", "--label", "batch=1", "--yes").exit_code == 0
    assert [stage.get(run)["status"] == "cancelled" for run in (*chosen, other)] == [True, True, False]
    assert ctxmesh("cancel", "--label", "batch=1", "--yes", "-o", "json").stdout == "[]\n"
    assert ids(ctxmesh("cancel", "--agent", "slow", "--yes", "-o", "json")) == [other["id"]]


def test_retry_takes_each_failed_workflow_once_and_a_cancelled_one_only_when_asked(ctxmesh, stage):
    stage.agent("bank", failing())
    stage.workflow([step("pay", "bank")])
    labels = {"batch": "1"}
    failed = [stage.rest(stage.start(labels=labels)) for _ in range(2)]
    stage.rest(stage.start(labels={"batch": "2"})), stage.rest(stage.start_agent("bank", labels=labels))
    cancelled = stage.cancel(stage.start(labels=labels, requireApproval=True))
    stage.agent("bank", echo)

    listed = ctxmesh("retry", "--label", "batch=1", "-o", "json")
    assert (listed.exit_code, ids(listed)) == (1, [run["id"] for run in failed])
    retries = [stage.rest(each) for each in json.loads(ctxmesh("retry", "-l", "batch=1", "--yes", "-o", "json").stdout)]
    assert [(each["forkedFromRunId"], each["status"], each["labels"]) for each in retries] == [
        (run["id"], "succeeded", labels) for run in failed
    ]
    again = ctxmesh("retry", "--label", "batch=1", "--yes")
    assert (again.exit_code, again.stderr) == (0, "No runs to retry.\n")
    assert f"Run {cancelled['id']}: now run " in ctxmesh("retry", "--status", "cancelled", "--yes").stdout


@pytest.mark.parametrize(
    "line",
    [
        "cancel --yes",
        "retry --yes",
        "cancel some-id --status queued",
        "cancel --label order --yes",
        "cancel -l a=1 -l a=2",
        "get runs --created-after yesterday",
        "get runs --created-after 99999999999d",
        "get agents --label a=b",
    ],
)
def test_a_selection_that_is_unclear_is_a_mistake_in_the_command_line(ctxmesh, line):
    assert ctxmesh(*line.split()).exit_code == 2


def test_a_rate_limit_is_waited_out_and_a_refusal_does_not_stop_the_rest(capsys, monkeypatch):
    runs = [Run(id=id, namespace="shop", kind="agent", status="queued") for id in "ab"]
    answers = [Refusal(403, "forbidden", "No."), Refusal(429, "rate_limited", "Wait.", retry_after=7), runs[1]]
    monkeypatch.setattr(selection.time, "sleep", (pauses := []).append)

    def act(run):
        if isinstance(answer := answers.pop(0), Refusal):
            raise answer
        return answer

    with pytest.raises(selection.click.exceptions.Exit):
        selection.act_on(runs, "cancel", act, True, "json")
    printed = capsys.readouterr()
    assert ([each["id"] for each in json.loads(printed.out)], pauses) == (["b"], [7])
    assert "Run a: forbidden: No." in printed.err
