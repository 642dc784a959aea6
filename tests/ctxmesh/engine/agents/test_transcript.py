"""What is on record of an agent's turns."""

import json
from datetime import datetime
from uuid import UUID

from ctxmesh.engine.agents.replies import Done, Outage, ToolOutput
from ctxmesh.failures import FailureType
from tests.support.hosted import USAGE, Hosted, done, turns_of, uses
from tests.support.local import LocalTalk, held
from tests.support.teams import asks, delegate, form_team, guard, hand_off


def seconds(turn):
    return (datetime.fromisoformat(turn["finishedAt"]) - datetime.fromisoformat(turn["startedAt"])).total_seconds()


def test_each_reply_of_the_model_and_each_tool_call_is_listed_in_order(local):
    Hosted(local, "bot", uses("find", text="Let me look."), Done("Found."), tool=held)
    run = local.start_agent("bot", "Hi")
    assert turns_of(local, run)[1].items() >= {"name": "find", "result": None, "finishedAt": None}.items()
    local.sleep(3)
    local.answer(run, ToolOutput({"content": {"rows": 1}, "isError": False}))
    asked, tool, answer = turns_of(local, run)
    assert (asked["text"], asked["toolCalls"]) == ("Let me look.", [{"id": "c0", "name": "find", "arguments": {}}])
    assert (tool["kind"], tool["server"], tool["result"], seconds(tool)) == ("tool", "crm", {"rows": 1}, 3)
    assert (answer["text"], answer["finishReason"], answer["usage"]) == ("Found.", "stop", USAGE.as_json())
    assert "private thoughts" not in json.dumps([asked, answer])


def test_the_record_is_as_the_guardrails_left_it(local):
    def tool(call):
        return ToolOutput({"content": "bob@example.org", "isError": False})

    find = {"name": "find", "server": "crm", "arguments": {"who": "ann@example.org"}}
    policy = guard(local, piiDetectors={"builtIns": ["email"]})
    Hosted(
        local, "bot", uses(find, text="cy@example.org"), Done("di@example.org"), tool=tool, guardrailPolicyRef=policy
    )
    record = json.dumps(turns_of(local, local.start_agent("bot", "Hi")))
    assert (record.count("[REDACTED:email]"), "example.org" in record) == (5, False)


def test_a_pattern_that_matches_a_whole_field_of_an_answer_is_redacted_in_its_text_too(local):
    policy = guard(local, patternDenylist=[{"name": "pin", "pattern": r"^\d{4}$", "action": "redact"}])
    Hosted(local, "bot", Done({"pin": "4921"}), guardrailPolicyRef=policy)
    [answer] = turns_of(local, local.start_agent("bot", "Hi"))
    assert json.loads(answer["text"]) == {"pin": "[REDACTED:pin]"}


def test_an_http_agents_calls_are_listed_each_with_its_own_times_and_verdict(local):
    local.agent("slow", held)
    local.agent("boss", asks([delegate("echo", "a"), delegate("slow"), delegate("nobody")]))
    form_team(local, "boss", ["echo", "slow"])
    run = local.start_team()
    local.sleep(4)
    local.release("slow")
    turns = turns_of(local, run)
    assert [(each["kind"], each["isError"], each["code"], seconds(each)) for each in turns] == [
        ("tool", False, None, 0),
        ("tool", False, None, 4),
        ("tool", True, "unknown_target", 0),
    ]
    assert [each["childRunId"] for each in turns] == [*(child["id"] for child in local.children(run)), None]


def test_a_call_that_waits_for_approval_has_not_started(local):
    Hosted(local, "bot", uses("refund"), Done("ok"), runtime={"toolPolicy": {"requireApproval": ["refund"]}})
    run = local.start_agent("bot", "Hi")
    assert turns_of(local, run)[1]["startedAt"] is None
    local.decide(run, "deny")
    assert turns_of(local, run)[1].items() >= {"approved": False, "isError": True, "code": "cancelled"}.items()


def test_a_handoff_is_on_record_as_made(local):
    local.agent("boss", asks(hand_off("echo")))
    form_team(local, {"agentRef": "boss", "transferTo": ["echo"]}, ["echo"])
    [turn] = turns_of(local, LocalTalk(local).send("Hi"))
    assert (turn["name"], turn["result"]) == ("handoff_to", "echo has the conversation.")


def test_an_http_agents_growing_state_is_not_kept(local):
    def chatty(call):
        said = [*call.body.get("state", []), "x" * 1000]
        return {"output": len(said)} if len(said) > 50 else {"toolCalls": [{"id": "c", "name": "no"}], "state": said}

    run = local.answer_of(chatty, maxTurns=60)
    stored = json.dumps([each.data for each in local.store.turn_log(UUID(run["id"]))])
    assert (run["output"], len(turns_of(local, run))) == (51, 50)
    assert stored.count("x" * 1000) == 1  # the first state is small enough to stay with its turn


def test_a_tools_outage_is_waited_out_under_one_key_and_is_one_call_on_record(local):
    away = Outage("The MCP server is away.", type=FailureType.TOOL_ERROR)
    bot = Hosted(local, "bot", uses("refund"), Done("ok"), tool=lambda call: away if len(bot.used) < 4 else done(call))
    run = local.rest(local.start_agent("bot", "Hi"))
    assert (bot.results, len({each.key for each in bot.tool_calls})) == (["refund done"], 1)
    assert [each["kind"] for each in turns_of(local, run)] == ["model", "tool", "model"]


def test_an_outage_that_lasts_is_the_tools_result_and_the_run_goes_on(local):
    def tool(call):
        return Outage("It is away.", busy=call.tool["name"] == "busy", type=FailureType.TOOL_ERROR)

    bot = Hosted(local, "bot", uses("down", "busy"), Done("Sorry."), tool=tool)
    run = local.rest(local.start_agent("bot", "Hi"))
    assert (run["output"], bot.results) == ("Sorry.", ["tool_error", "timeout"])
    assert all(each["result"].endswith("It is away.") for each in turns_of(local, run)[1:3])
