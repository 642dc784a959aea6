import asyncio
import os
import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import ANY as ANYTHING
from unittest.mock import Mock

import pytest
from pydantic import BaseModel

from ctxmesh import Refusal, RunFailed
from ctxmesh.kit import Busy, Call, Failed, Later, ToolCall, agent, ask_person, delegate_to, handoff_to
from ctxmesh.testing import NotSupplied, Sandbox
from tests.support import manifests
from tests.support.platform import ROOT
from tests.support.stage import step


def echo(input):
    return input


def sandbox(steps, *more, spec=None, **agents):
    """Each agent is a function, or a function and the fields of its spec."""
    agents = {name: each if isinstance(each, tuple) else (each, {}) for name, each in {"echo": echo, **agents}.items()}
    resources = [manifests.agent(name, **fields) for name, (_, fields) in agents.items()]
    resources += [manifests.registry(), manifests.workflow("flow", steps, **spec or {}), *more]
    return Sandbox(resources, {name: function for name, (function, _) in agents.items() if function})


# Workflows


def test_a_run_stops_at_each_approval_question_signal_and_wait():
    steps = [
        step("pay", approval={"by": "editor"}, next="edit"),
        {"name": "edit", "ask": {"prompt": "Check it."}, "outputSchema": {"type": "string"}, "next": "paid"},
        {"name": "paid", "wait": {"signal": "payment"}, "outputSchema": {}, "next": "rest"},
        {"name": "rest", "wait": {"seconds": 3600}, "next": "sum"},
        {"name": "sum", "value": "steps.edit.output + string(steps.paid.output.cents)"},
    ]
    mesh = sandbox(steps)
    run = mesh.start("workflow/flow", {"n": 1})
    assert (run.status, run.path, mesh.calls("echo")) == ("requires_action", [], [])
    assert run.approve().requires_action.prompt == "Check it."
    with pytest.raises(Refusal, match="does not fit"):
        run.answer(5)
    assert (run.answer("EUR ").signal("payment", {"cents": 5}).status, run.path) == ("waiting", ["pay", "edit", "paid"])
    mesh.advance(minutes=59)
    assert run.status == "waiting"
    mesh.advance(seconds=60)
    assert (run.result(), mesh.calls("echo")) == ("EUR 5", [{"n": 1}])


def test_questions_at_any_depth_are_decided_from_the_root_oldest_first_or_by_step():
    both = {"name": "both", "parallel": {"do": ["a", "b"], "completion": "settled"}}
    run = sandbox([both, step("a", approval=True), step("b", approval=True)]).start("workflow/flow", "x")
    assert run.requires_action.kind == "step_approval"
    run.deny("Too dear.", step="b").approve()
    assert (run.output["a"], run.output["b"]["error"]["message"]) == ({"output": "x"}, "approver denied it: Too dear.")
    with pytest.raises(Refusal, match="Nothing waits for a decision:\nworkflow/flow succeeded"):
        run.approve()


def test_roles_and_scopes_hold():
    mesh = sandbox([step("a", "who", approval=True)], who=lambda input, call: sorted(call.identity.scopes))
    rita, other = mesh.user("rita", scopes=["refunds"]), mesh.user("other")
    run = mesh.start("workflow/flow", by=rita)
    for user, refusal in ((rita, "takes an editor"), (other, "not found")):
        with pytest.raises(Refusal, match=refusal):
            run.approve(by=user)
    assert run.approve().output == ["refunds"]


def test_retries_and_timeouts_follow_the_tests_clock():
    flaky = Mock(side_effect=[Failed("Down."), Busy(30), Later()])
    steps = [step("a", "flaky", retries=1, retryDelaySeconds=10, timeoutSeconds=100, onError="b"), step("b")]
    mesh = sandbox(steps, flaky=lambda input: flaky())
    run, counts = mesh.start("workflow/flow"), []
    for seconds in (9, 4, 31):
        mesh.advance(seconds)
        counts.append(len(mesh.calls("flaky")))
    assert (counts, run.status) == ([1, 2, 3], "waiting")
    mesh.advance(70)
    assert (run.path, [child.status for child in run.children]) == (["a", "b"], ["failed", "expired", "succeeded"])


def test_the_clock_starts_where_the_test_says():
    resources = [manifests.registry(), manifests.workflow("flow", [{"name": "a", "wait": {"until": "input"}}])]
    mesh = Sandbox(resources, now=datetime(2027, 5, 1, tzinfo=UTC))
    run = mesh.start("workflow/flow", "2027-05-03T00:00:00Z")
    mesh.advance(days=2)
    assert (run.status, mesh.now.day) == ("succeeded", 3)


def test_a_failed_run_is_retried_or_forked_with_an_agent_that_has_been_swapped():
    mesh = sandbox([step("a", next="b"), step("b", "broken")], broken=Mock(side_effect=Failed("No.", "tool_error")))
    run = mesh.start("workflow/flow")
    with pytest.raises(RunFailed, match=r"b: agent/broken failed with tool_error: No."):
        run.result()
    mesh.agents["broken"] = lambda input: "mended"
    assert (run.retry().output, run.fork("b").output, len(mesh.calls("echo"))) == ("mended", "mended", 1)


def test_budgets_guardrails_and_schemas_are_enforced():
    def spender(input, call):
        call.spend(input_tokens=10)
        return input

    redact = manifests.manifest(
        "GuardrailPolicy", "pii", None, {"piiDetectors": {"builtIns": ["email"], "action": "redact"}}
    )
    guarded = (spender, {"guardrailPolicyRef": "pii"})
    mesh = sandbox(
        [step("a", "spender", next="b"), step("b")], redact, spec={"budget": {"maxTokens": 10}}, spender=guarded
    )
    run = mesh.start("workflow/flow", "ada@example.com")
    assert (run.error.type, run.usage.input_tokens) == ("budget_exceeded", 10)
    assert "ada@" not in mesh.calls("spender")[0]
    assert sandbox([step("a", outputSchema={"type": "number"})]).start("workflow/flow", "x").error.type == "agent_error"


# Agents


class Order(BaseModel):
    cents: int


@agent
def doubler(order: Order) -> Order:
    return Order(cents=order.cents * 2)


async def sleeper(input):
    await asyncio.sleep(0)
    return "awake"


def writer(input):
    yield from ("Dear ", "Ada")


@pytest.mark.parametrize(
    ("function", "output"),
    [
        (doubler, {"cents": 4}),
        (sleeper, "awake"),
        (agent(sleeper), "awake"),
        (writer, "Dear Ada"),
        (lambda input, extra=7: extra, 7),
        (lambda input: Order(**input), {"cents": 2}),
        (Mock(return_value=None), None),
        (len, 1),
    ],
)
def test_an_agent_is_any_function_also_within_a_running_loop(function, output):
    async def start():
        return sandbox([step("a", "it")], it=function).start("agent/it", Order(cents=2)).result()

    assert asyncio.run(start()) == output


def test_a_kit_agent_refuses_an_input_of_the_wrong_type_as_it_would_over_http():
    run = sandbox([step("a", "it")], it=doubler).start("workflow/flow", {"cents": "many"})
    assert (run.error.type, "input.cents" in run.error.message) == ("agent_error", True)


def test_an_agent_that_changes_its_input_changes_nothing_else():
    mesh = sandbox([step("a", "greedy", next="b"), step("b")], greedy=lambda input: input.pop("x"))
    assert (mesh.start("workflow/flow", {"x": 1}).output, mesh.calls("greedy")) == ({"x": 1}, [{"x": 1}])


def test_a_late_answer_is_given_through_the_call():
    calls = []
    run = sandbox([step("a", "slow")], slow=lambda input, call: calls.append(call) or Later()).start("workflow/flow")
    assert run.status == "waiting"
    calls[0].complete("at last")
    assert run.output == "at last"


def test_plain_functions_may_be_listed_and_a_bare_answer_is_explained():
    mesh = Sandbox(manifests.agent("echo"), [echo])
    assert mesh.start("agent/echo", "hi").output == "hi"
    mesh.agents["echo"] = {"text": "hi"}
    with pytest.raises(TypeError, match="To give a fixed answer"):
        mesh.start("agent/echo")


def test_manifests_of_another_namespace_are_not_ignored():
    mesh = sandbox([step("a")])
    with pytest.raises(Refusal, match="None of the manifests is in the Sandbox's namespace, 'default'"):
        mesh.apply(manifests.manifest("AgentRegistry", "other", "shop", {"memberSelector": {}}))


def test_a_hosted_agents_tools_are_functions_behind_its_tool_policy():
    def clerk(input, call: Call):
        return call.tool_results[0].content if call.tool_results else ToolCall(name="refund", arguments=input)

    route = manifests.manifest(
        "ModelRoute", "m", None, {"providers": [{"apiBase": "http://127.0.0.1:9", "model": "m"}]}
    )
    model = {"routeRef": "m", "mcpServers": [{"name": "shop", "url": "http://127.0.0.1:9"}]}
    mesh = sandbox(
        [step("a")], route, clerk=(clerk, {"model": model, "runtime": {"toolPolicy": {"requireApproval": ["refund"]}}})
    )
    with pytest.raises(NotSupplied, match="The tool 'refund'"):
        mesh.start("agent/clerk", {"cents": 1}).approve()
    mesh.tools["refund"] = lambda cents: f"{cents} refunded"
    run = mesh.start("agent/clerk", {"cents": 5})
    assert mesh.tool_calls("refund") == []
    assert (run.approve().output, mesh.tool_calls("refund")) == ("5 refunded", [{"cents": 5}])


def test_a_team_delegates_asks_and_hands_a_conversation_off():
    def boss(input, call):
        if call.tool_results:
            return call.tool_results[0].content
        return {"price": delegate_to("echo", 250), "size": ask_person("Which?")}.get(input) or handoff_to("expert")

    crew = manifests.team("crew", {"agentRef": "boss", "transferTo": ["expert"]}, ["echo", "expert"])
    boss_spec = {"runtime": {"ask": {"by": "owner"}}}
    mesh = sandbox([step("a")], crew, boss=(boss, boss_spec), expert=lambda input, call: len(call.history))
    assert mesh.start("team/crew", "size").answer("large").output == "large"
    chat = mesh.conversation("team/crew")
    assert [(run.agent, run.output) for run in map(chat.send, ("price", "help"))] == [("boss", 250), ("expert", 2)]
    assert (chat.active_agent, [each.content for each in chat.messages]) == ("expert", ["price", 250, "help", 2])


def test_an_async_agent_keeps_one_loop_and_can_ask_another():
    async def loop_of(input, call):
        return [id(asyncio.get_running_loop()), await call.aask("sleeper", None)]

    mesh = sandbox([step("a")], it=loop_of, sleeper=sleeper)
    assert mesh.start("agent/it").output == mesh.start("agent/it").output == [ANYTHING, "awake"]


def test_an_apply_reaches_new_runs_and_not_one_under_way():
    mesh = sandbox([step("a", approval=True, next="b"), step("b")])
    old = mesh.start("workflow/flow")
    mesh.apply(manifests.workflow("flow", [step("c")]))
    assert (old.approve().path, mesh.start("workflow/flow").path) == (["a", "b"], ["c"])


# Mistakes


def test_an_agent_that_was_not_supplied_is_named_when_it_is_called():
    mesh = sandbox([step("a", next="b"), step("b", "absent")], absent=None)
    with pytest.raises(NotSupplied, match="The agent 'absent' was called"):
        mesh.start("workflow/flow")


def faulty(input):
    return 1 / 0


async def faulty_later(input):
    return faulty(input)


@pytest.mark.parametrize("function", [faulty, agent(faulty), faulty_later])
def test_an_exception_in_an_agent_reaches_the_test_with_its_traceback(function):
    with pytest.raises(ZeroDivisionError) as raised:
        sandbox([step("a", "it", retries=3, onError="b"), step("b")], it=function).start("workflow/flow")
    assert raised.traceback[-1].name == "faulty"


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (("agentRef: thanker", "agentRf: thanker"), r"workflow.yaml:21: spec.steps\[1\].agentRf: unknown field"),
        (("output.mood", "output.mod"), "workflow.yaml:17: .*'mood'"),
    ],
)
def test_manifests_are_validated_with_file_and_line(tmp_path, edit, fault):
    reviews = ROOT / "examples/reviews"
    (tmp_path / "workflow.yaml").write_text((reviews / "workflow.yaml").read_text().replace(*edit))
    with pytest.raises(Refusal, match=fault):
        Sandbox([reviews / "agents.yaml", tmp_path])


def test_a_misspelled_name_is_an_error_and_never_an_empty_list(tmp_path):
    mesh = sandbox([step("a")])
    with pytest.raises(LookupError, match="did you mean 'echo'"):
        mesh.calls("ecko")
    with pytest.raises(NotSupplied, match=r"'reader' was called.* which has raeder"):
        Sandbox(ROOT / "examples/reviews", {"raeder": echo}).start("agent/reader")
    with pytest.raises(Refusal, match="did you mean 'flow'"):
        mesh.start("workflow/flw")
    with pytest.raises(ValueError, match="Expected workflow/NAME"):
        mesh.start("flow")
    with pytest.raises(Refusal, match="There are no manifests"):
        Sandbox(tmp_path)


def test_the_namespace_is_the_one_that_the_manifests_name():
    shop, bank = (
        [manifests.registry(namespace=each), manifests.agent("a", namespace=each)] for each in ("shop", "bank")
    )
    assert Sandbox(shop, {"a": echo}).start("agent/a").snapshot().namespace == "shop"
    with pytest.raises(ValueError, match="Pass one as `namespace`: bank, shop"):
        Sandbox([shop, bank])


def test_a_failed_assertion_shows_the_tree_and_needs_none_of_the_platform(tmp_path):
    (tmp_path / "test_it.py").write_text(f"""
import sys
from ctxmesh.testing import Sandbox

def test_it():
    agents = {{"reader": lambda input: {{"mood": "unhappy", "complaints": []}}}}
    mesh = Sandbox({str(ROOT / "examples/reviews")!r}, agents)
    run = mesh.start("workflow/answer-review", {{"author": "Ben", "text": "It leaks."}})
    print("Loaded:", sorted({{"apps", "celery", "django", "openai", "pydantic_ai"}} & sys.modules.keys()))
    assert (run.status, run.path) == ("succeeded", ["read"])
""")
    command = [sys.executable, "-m", "pytest", "-p", "ctxmesh.pytest_plugin", "--rootdir", tmp_path]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    report = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    tree = (
        'requires_action after read for step_approval of refund\n  read: agent/reader succeeded with {"mood": "unhappy"'
    )
    assert (tree in report, "Loaded: []" in report) == (True, True), report
