"""Hosted agents on real workers, with scripted models."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest

from tests.support.models import calls, chunk, refuses, says
from tests.support.platform import ROOT
from tests.support.stage import step
from tests.support.teams import Talk, form_team, guard, seat, stored_anywhere

TOPIC = {"type": "object", "properties": {"topic": {"enum": ["billing", "other"]}}, "required": ["topic"]}
TYPED = {"outputSchema": TOPIC}


def test_a_model_gets_its_instructions_and_the_input_and_its_text_is_the_output(ask, models):
    run = ask(says("<think>Hm.</think>\nHello, Zoë."), input={"from": "Zoë\0"})
    assert (run["output"], run["usage"]["inputTokens"], run["usage"]["outputTokens"]) == ("Hello, Zoë.", 10, 5)
    [asked] = models.asked("bot")
    assert asked.messages == [
        {"role": "system", "content": "You are bot."},
        {"role": "user", "content": '{"from": "Zoë\\u0000"}'},
    ]
    assert run["traceId"] in asked.headers["traceparent"]
    assert not {"tools", "response_format"} & asked.body.keys()


def test_a_lone_surrogate_does_not_break_the_request(stage, host, models):
    host("bot", says("Fine \ud83d"))
    body = json.dumps({"namespace": stage.namespace, "agent": "bot", "input": "half \ud83d"})
    run = stage.api.post("/api/runs", content=body, headers={"Content-Type": "application/json"}).json()
    assert stage.rest(run)["output"] == "Fine \ud83d"
    assert models.asked("bot")[0].messages[-1]["content"] == "half ?"


def test_a_hosted_node_gives_a_workflow_typed_output_from_a_code_fence(stage, host, models):
    host("bot", says('<think>Money.</think>```json\n{"topic": "billing"}\n```'))
    run = stage.run(
        [step("sort", "bot", outputSchema=TOPIC, next="say"), step("say", input={"it": "steps.sort.output.topic"})]
    )
    assert run["output"] == {"it": "billing"}
    [asked] = models.asked("bot")
    assert asked.body["response_format"]["json_schema"]["schema"] == TOPIC


def test_output_that_does_not_fit_gets_a_repair_turn(ask, models):
    run = ask(says('{"topic": "money"}'), says('{"topic": "billing"}'), runtime=TYPED)
    assert (run["output"], run["usage"]["inputTokens"]) == ({"topic": "billing"}, 20)
    wrong, complaint = models.asked("bot")[1].messages[-2:]
    assert wrong == {"role": "assistant", "content": '{"topic": "money"}'}
    assert "output.topic" in complaint["content"]


def test_a_large_bound_is_kept_from_the_servers_grammar_and_still_enforced(ask, models):
    schema = {"type": "object", "properties": {"maxLength": {"type": "string", "maxLength": 5000}}}
    run = ask(says(json.dumps({"maxLength": "x" * 5001})), runtime={"outputSchema": schema})
    assert "5000" in run["error"]["message"]
    sent = models.asked("bot")[0].body["response_format"]["json_schema"]["schema"]
    assert sent["properties"] == {"maxLength": {"type": "string"}}


def test_there_is_only_one_repair_turn(ask, models):
    run = ask(says('{"topic": "money"}'), runtime=TYPED)
    assert run["error"]["type"] == "agent_error"
    assert "output.topic" in run["error"]["message"]
    assert len(models.asked("bot")) == 2


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ([chunk("stop", refusal="I will not.")], "The model refused: I will not."),
        ([chunk("length", content="<think>On and on")], "ran out of tokens"),
        ([chunk(content="x" * 2**20)] * 5, "larger than the limit of 4 MiB"),
        ([chunk(content="Cut sho")], "did not finish its answer"),
        ([{"choices": ["no"]}], "did not answer as its API does"),
        ([{"error": {"message": "Overloaded"}}], "reported an error in its stream: Overloaded"),
        ([chunk("length", content='For example {"a": 1} would do. Mine: {"a": ')], "its reply was cut off"),
        ([chunk(content="Hal"), chunk("insufficient_system_resource")], "its answer (insufficient_system_resource)"),
        ([chunk(content="Hal"), {"choices": [{"finish_reason": "length"}]}], "its reply was cut off"),
        ([chunk("stop", content=" ")], "the model's reply was empty"),
        (refuses(400, "The context is too long."), "HTTP status 400: The context is too long."),
    ],
)
def test_a_reply_that_is_no_answer_fails_the_run_and_says_why(ask, reply, message):
    error = ask(reply, unavailableSeconds=0)["error"]
    assert error["type"] == "agent_error"
    assert message in error["message"]


def test_an_empty_reply_is_asked_for_again_with_the_tools_still_on_offer(stage, host, models):
    host("boss", [chunk("stop")], says("Here."))
    form_team(stage, "boss", ["echo"])
    assert stage.rest(stage.start_agent("boss", "go"))["output"] == "Here."
    assert models.asked("boss")[1].tools == ["delegate_to"]


def test_a_step_can_read_prose_that_was_never_forced_into_json(stage, host, models):
    prose = 'Say "hi", or <think>not</think>:\n```json\n"hi"\n```'
    host("bot", says(prose))
    write = step("write", "bot", outputSchema={"type": "string"}, next="say")
    assert stage.run([write, step("say", input={"it": "steps.write.output"})])["output"] == {"it": prose}
    [asked] = models.asked("bot")
    assert (asked.messages[0]["content"], asked.body.get("response_format")) == ("You are bot.", None)


def test_a_call_that_is_streamed_twice_runs_once_and_two_calls_with_one_id_both_run(stage, host):
    def call(index, task):
        function = {"name": "delegate_to", "arguments": json.dumps({"sub_agent": "echo", "task": task})}
        return chunk(tool_calls=[{"index": index, "id": "same", "function": function}])

    host(
        "boss", [call(0, "a"), call(1, "a"), call(2, "b"), chunk("tool_calls")], lambda asked: says(str(asked.results))
    )
    form_team(stage, "boss", ["echo"])
    assert stage.rest(stage.start_agent("boss", "go"))["output"] == "['a', 'b']"


def test_reasoning_is_stored_as_the_guardrails_left_it(stage, ask):
    first = [chunk(reasoning_content="Ask thinker@example.org"), *calls(("nothing", {}))]
    policy = guard(stage, piiDetectors={"builtIns": ["email"], "appliesTo": "output"})
    run = ask(first, lambda asked: says(asked.messages[2]["reasoning_content"]), guardrailPolicyRef=policy)
    assert run["output"] == "Ask [REDACTED:email]"
    assert not stored_anywhere(stage.platform, "thinker@example.org")


def test_the_record_of_a_fenced_answer_is_screened_as_the_answer_is(stage, ask):
    policy = guard(stage, piiDetectors={"builtIns": ["phone"], "appliesTo": "output"})
    fenced = '```json\n{"topic": "other", "note": "Call\\n415-555-0177"}\n```'
    assert ask(says(fenced), runtime=TYPED, guardrailPolicyRef=policy)["output"]["note"] == "Call\n[REDACTED:phone]"
    assert not stored_anywhere(stage.platform, "415-555-0177")


def test_a_model_that_never_stops_calling_tools_meets_max_turns(ask, models):
    assert ask(calls(("nothing", {})), maxTurns=3)["error"]["type"] == "budget_exceeded"
    assert len(models.asked("bot")) == 3


def test_a_hosted_supervisor_sees_every_earlier_turn_and_a_result_for_every_call(stage, host, models):
    first = calls(("delegate_to", {"sub_agent": "echo", "task": "one"}), ("delegate_to", "{oops"), text="Asking.")
    host("boss", first, calls(("delegate_to", {"sub_agent": "echo", "task": {"n": 2}})), says("Done."))
    form_team(stage, "boss", [seat("echo", description="Repeats things")])
    run = stage.rest(stage.start_agent("boss", "go"))
    assert (run["output"], run["usage"]["outputTokens"]) == ("Done.", 15)
    last = models.asked("boss")[-1]
    assert "echo: Repeats things" in last.body["tools"][0]["function"]["description"]
    assert [each["role"] for each in last.messages[2:]] == ["assistant", "tool", "tool", "assistant", "tool"]
    assert last.results == [
        "one",
        "Error (invalid_arguments): The arguments must be a JSON object. Call again.",
        '{"n": 2}',
    ]
    assert last.messages[2]["content"] == "Asking."
    assert last.messages[2]["tool_calls"][1]["function"] == {"name": "delegate_to", "arguments": "{}"}


def test_roles_still_alternate_after_a_turn_that_failed(stage, host, models):
    host("bot", refuses(400), says("Yes."))
    talk = Talk(stage, agent="bot")
    assert [talk.say(each)["status"] for each in ("One", "Two")] == ["failed", "succeeded"]
    assert [each["role"] for each in models.asked("bot")[1].messages] == ["system", "user", "assistant", "user"]


def test_a_hosted_planner_mends_its_plan_which_runs_once_approved(stage, host, models):
    plans = [{"steps": [{"name": "say", "agentRef": agent}]} for agent in ("ecko", "echo")]
    host("planner", says("Let me think."), *(says(f"```json\n{json.dumps(each)}\n```") for each in plans))
    run = stage.rest(stage.start_agent("planner", {"n": 1}, plan=True))
    assert run["requiresAction"]["plan"]["steps"][0]["agentRef"] == "echo"
    first, _, third = models.asked("planner")
    assert '"name": "echo"' in first.messages[0]["content"]
    assert "did you mean 'echo'" in third.results[1]
    assert not stage.calls("echo")
    stage.decide(run)
    assert stage.rest(run)["output"] == {"n": 1}


def held_back(*chunks):
    """Chunks that wait for the event, which is returned with them."""
    go = threading.Event()
    return go, [lambda: asyncio.to_thread(go.wait, 60), *chunks]


def test_text_is_shown_while_it_is_written_and_is_not_stored_as_events(stage, host, sdk):
    begin, opening = held_back(chunk(content="<think>Private.</think>"), chunk(content="Hel"))
    carry_on, ending = held_back(chunk(content="lo."), chunk("stop"))
    host("bot", [*opening, *ending])
    stage.workflow([{"name": "greet", "agentRef": "bot"}])
    run, deltas = stage.start(), []
    for event in sdk.stream(run["id"]):
        begin.set()
        if event.type == "delta":
            deltas.append((event.seq, event.data["offset"], event.data["text"]))
            carry_on.set()
    assert deltas == [(None, 0, "Hel"), (None, 3, "lo.")]
    assert not stage.events(run, "delta")


def test_an_output_guardrail_turns_live_text_off(stage, host, sdk):
    begin, reply = held_back(*says("Write to hosted@example.org"))
    host("bot", reply, guardrailPolicyRef=guard(stage, piiDetectors={"builtIns": ["email"], "appliesTo": "output"}))
    run, types = stage.start_agent("bot", "Who?"), set()
    for event in sdk.stream(run["id"]):
        begin.set()
        types.add(event.type)
    assert types == {"status", "guardrail"}
    assert stage.get(run)["output"] == "Write to [REDACTED:email]"
    assert not stored_anywhere(stage.platform, "hosted@example.org")


def test_the_example_team_runs_on_the_mock_and_on_a_model_by_one_changed_line(stage, sdk, models, tmp_path):
    def model(asked):
        role, said = asked.messages[0]["content"], asked.messages[-1]
        if said["role"] == "tool":
            return says(f"The guide says: {said['content']}")
        if "You greet" in role and "trip" in said["content"]:
            return calls(("handoff_to", {"target_agent": "planner"}))
        if "You greet" in role:
            return calls(("delegate_to", {"sub_agent": "guide", "task": said["content"]}))
        return says("Go in May." if "one question" in role else f"I have read {len(asked.messages) - 1} messages.")

    example, file = (ROOT / "examples/hosted-team/team.yaml").read_text(), tmp_path / "team.yaml"

    def chat(provider, said):
        file.write_text(example.replace("{provider: mock}", provider))
        sdk.apply(file)
        return stage.platform.cli("chat", "team/travel-desk", "-n", stage.namespace, input=said).stdout.splitlines()

    assert chat("{provider: mock}", "Porto?\n") == ["concierge> Porto?"]
    assert chat(json.dumps(models.add("real", model)), "Porto?\nA trip\nThanks\n") == [
        "concierge> The guide says: Go in May.",
        "planner> I have read 3 messages.",
        "planner> I have read 5 messages.",
    ]


def test_the_model_libraries_are_not_loaded_at_start_up(platform):
    heavy = {"pydantic_ai", "genai_prices", "openai", "anthropic", "google.genai", "mcp"}
    script = (
        f"import sys, ctxmesh_project.asgi, apps.runs.tasks, apps.agents.http; print([*{heavy} & sys.modules.keys()])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], env=platform.env, text=True) == "[]\n"
