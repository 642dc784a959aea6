"""The commands that call the API, against a real platform."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner

from apps.devtools.stack.services import CTXMESH
from ctxmesh.cli.main import main
from tests.support.agents import hang
from tests.support.manifests import agent, registry, team, workflow
from tests.support.teams import asks
from tests.support.waiting import eventually

HOSTILE = "[bold]x[/bold] \x1b]0;title\x07 \ud800"


@pytest.fixture
def ctxmesh(platform, namespace):
    def invoke(*arguments, input=None):
        env = {name: platform.env[name] for name in ("CTXMESH_URL", "CTXMESH_TOKEN")}
        return CliRunner().invoke(main, [*arguments, "-n", namespace], input, env, catch_exceptions=False)

    return invoke


def as_file(*manifests):
    return "\n---\n".join(map(json.dumps, manifests))


def test_what_get_prints_can_be_applied_again_and_then_deleted(ctxmesh):
    applied = ctxmesh("apply", "-f", "-", input=as_file(registry(), agent("on", description="0o17: é\n"), agent("b")))
    assert applied.stdout == "agentregistry/main created\nagentdeployment/on created\nagentdeployment/b created\n"
    exported = ctxmesh("get", "agents", "-o", "yaml").stdout
    assert ctxmesh("apply", "-f", "-", input=exported).stdout.count("unchanged") == 2
    assert ctxmesh("delete", "agent", "b").exit_code == 0
    assert ctxmesh("get", "AgentDeployment").stdout.splitlines()[1:] == ["on     True        1"]
    assert ctxmesh("delete", "-f", "-", input=as_file(agent("on"))).exit_code == 0
    assert (ctxmesh("get", "agent/on").exit_code, ctxmesh("get", "agent/..").exit_code) == (1, 1)


def test_apply_points_at_the_line_of_a_malformed_manifest_and_stores_nothing(ctxmesh):
    result = ctxmesh("apply", "-f", "-", input=as_file(registry(), agent("a", rol="x")))
    assert result.exit_code == 1
    assert "<stdin>:3: spec.rol: unknown field (did you mean 'role'?)\n" in result.stderr
    assert json.loads(ctxmesh("get", "registries", "-o", "json").stdout)["items"] == []


def test_apply_of_what_cannot_run_stores_it_and_exits_1(ctxmesh):
    result = ctxmesh("apply", "-f", "-", input=as_file(workflow("w", [{"name": "a", "agentRef": "a"}])))
    assert (result.exit_code, "workflow/w cannot run" in result.stderr) == (1, True)
    assert ctxmesh("graph", "workflow/w").stdout.startswith("flowchart TD\n")


def test_run_prints_the_output_alone_and_exits_as_the_run_ended(ctxmesh, sdk, agents):
    broken = agents.add("broken", lambda call: {"error": {"type": "tool_error", "message": "No stock."}})
    sdk.apply([agent("echo", agents.add("echo")), agent("broken", broken)])
    result = ctxmesh("run", "agent/echo", "--input", "-", input=json.dumps([HOSTILE]))
    assert (result.exit_code, json.loads(result.stdout)) == (0, [HOSTILE])
    failed = ctxmesh("run", "agent/broken")
    assert (failed.exit_code, failed.stdout) == (1, "")
    assert failed.stderr.endswith("Error: tool_error: No stock.\n")
    assert ctxmesh("run", "agent/echo", "--input", "hello").exit_code == 2
    assert ctxmesh("get", "runs", "--status", "failed").stdout.count("agent/") == 1


def test_in_a_terminal_the_tree_is_live_and_an_agents_text_stays_text(platform, sdk, agents):
    shown = bytearray()

    def once_seen_running(call):
        eventually(lambda: b"running" in shown)
        return {"output": HOSTILE}

    sdk.apply([agent("a", agents.add("a", once_seen_running))])
    reader, terminal = pty.openpty()
    command = [*CTXMESH, "run", "agent/a", "-n", sdk.namespace]
    env = {**platform.env, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, env=env, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert shown.count(rb"[bold]x[/bold] \u001b]0;title\u0007") == 2
    assert b"\x1b]" not in shown


def test_cancel_stops_a_run_that_was_left_going(ctxmesh, sdk, agents):
    sdk.apply([agent("slow", agents.add("slow", hang))])
    run_id = ctxmesh("run", "agent/slow", "--no-wait").stdout.strip()
    (call,) = eventually(lambda: agents.calls("slow"))
    assert ctxmesh("cancel", run_id).stdout == f"Run {run_id}: cancelled\n"
    eventually(lambda: call.aborted)
    assert f"{run_id}  cancelled" in ctxmesh("tree", run_id).stdout


def test_a_decision_deep_in_a_tree_ends_the_wait_and_can_be_denied_from_the_inbox(ctxmesh, sdk, agents):
    inner = workflow("inner", [{"name": "pay", "agentRef": "a", "approval": True}])
    sdk.apply(
        [registry(), agent("a", agents.add("a")), inner, workflow("outer", [{"name": "s", "workflowRef": "inner"}])]
    )
    paused = ctxmesh("run", "workflow/outer")
    assert paused.exit_code == 3
    run_id = paused.stderr.split("ctxmesh approve ")[-1].strip()
    assert f"{run_id}   {sdk.namespace}" in ctxmesh("approve").stdout
    assert ctxmesh("approve", run_id, "--deny").exit_code == 0
    assert sdk.wait(run_id).error.type == "cancelled"
    assert (ctxmesh("approve", run_id).exit_code, agents.calls("a")) == (1, [])


def test_a_question_is_listed_by_its_prompt_and_answered(ctxmesh, sdk, agents):
    asking = asks({"name": "ask_person", "arguments": {"question": "Which order?"}})
    sdk.apply([registry(), agent("a", agents.add("a", asking), runtime={"ask": {}})])
    run = sdk.wait(sdk.start_agent("a", "hi").id)
    assert "Which order?" in ctxmesh("approve").stdout
    assert "does not fit the question's schema" in ctxmesh("approve", run.id).stderr
    assert ctxmesh("approve", run.id, "--answer", '"A-17"').stdout == f"Run {run.id}: answered\n"
    assert sdk.wait(run.id).result()[0]["content"] == "A-17"


def test_in_a_chat_the_next_line_that_fits_answers_the_agents_question(ctxmesh, sdk, agents):
    asking = asks({"name": "ask_person", "arguments": {"question": "How many?", "schema": {"type": "integer"}}})
    sdk.apply([registry(), agent("a", agents.add("a", asking), runtime={"ask": {"by": "owner"}})])
    result = ctxmesh("chat", "agent/a", input="hello\nmany\n3\nagain\n")
    assert (result.exit_code, result.stderr.count("a> How many?")) == (3, 2)
    assert '"content": 3' in result.stdout


def test_chat_follows_a_handoff_and_stays_with_the_new_agent(ctxmesh, sdk, agents):
    handoff = {"toolCalls": [{"id": "1", "name": "handoff_to", "arguments": {"target_agent": "back"}}]}
    front, back = agent("front", agents.add("front", lambda call: handoff)), agent("back", agents.add("back"))
    sdk.apply([registry(), front, back, team("desk", {"agentRef": "front", "transferTo": ["back"]}, ["back"])])
    result = ctxmesh("chat", "team/desk", input="hello\n\nred \x1b[31m\n")
    assert (result.exit_code, result.stdout) == (0, "back> hello\nback> red \\u001b[31m\n")
    assert result.stderr.count("front hands the conversation to back") == 1
