"""A retry of a hosted agent carries on from its last finished tool call."""

from ctxmesh.engine.agents.replies import Done, Failed, ToolCalls
from tests.support.hosted import Hosted, done, turns_of, uses
from tests.support.local import held
from tests.support.stage import failing
from tests.support.teams import answers, delegate, form_team

BROKEN, OK = Failed("The model broke."), Done("ok")


def step(agent="bot", **more):
    return [{"name": "one", "agentRef": agent, "retries": 2, "retryDelaySeconds": 0, **more}]


def test_no_finished_call_is_made_again_however_often_the_step_is_retried(local):
    bot = Hosted(local, "bot", uses("refund"), BROKEN, uses("notify"), BROKEN, OK)
    run = local.run(step())
    assert (run["output"], bot.used, bot.results) == ("ok", ["refund", "notify"], ["refund done", "notify done"])
    assert bot.requests[-1].turns[0]["model_call"]["echo"] == {"reasoning": "private thoughts"}
    first, second, _ = local.children(run)
    assert [each["data"] for each in local.events(run, "carried_on")] == [
        {"fromRunId": first["id"], "toolCalls": 1},
        {"fromRunId": second["id"], "toolCalls": 2},
    ]


def test_each_turn_is_on_record_and_paid_for_once(local):
    Hosted(local, "bot", uses("refund"), BROKEN, OK)
    run = local.run(step())
    kinds = [[turn["kind"] for turn in turns_of(local, each)] for each in local.children(run)]
    assert (kinds, run["usage"]["costUsd"]) == ([["model", "tool", "model"], ["model"]], 0.75)


def test_a_retry_gets_its_own_turns_and_its_own_repair(local):
    bot = Hosted(local, "bot", uses("refund"), ToolCalls([], "misfit"), BROKEN, uses("a"), uses("b"), OK, maxTurns=3)
    assert local.run(step())["output"] == "ok"
    assert [len(turn["calls"]) for turn in bot.requests[3].turns] == [1]


def test_a_call_that_was_in_flight_is_made_again_under_its_key_and_the_rest_of_its_turn_follows(local):
    def tool(call):
        return None if bot.used == ["refund", "ship"] else done(call)

    bot = Hosted(local, "bot", uses("refund", "ship", "notify"), OK, tool=tool)
    run = local.run(step(timeoutSeconds=5))
    assert (run["output"], bot.used) == ("ok", ["refund", "ship", "ship", "notify"])
    keys = [each.key for each in bot.tool_calls]
    assert (keys[1] == keys[2], len(set(keys))) == (True, 3)
    first, second = ([each.get("result") for each in turns_of(local, it)] for it in local.children(run))
    assert (first, second) == ([None, "refund done", None, None], ["ship done", "notify done", None])


def test_an_approved_call_that_did_not_finish_is_asked_about_again(local):
    gate = {"toolPolicy": {"requireApproval": ["refund"]}}
    bot = Hosted(local, "bot", uses("refund"), OK, tool=held, runtime=gate)
    local.workflow(step(timeoutSeconds=5))
    run = local.start()
    local.decide(local.children(run)[0])
    local.sleep(6)
    assert (local.children(run)[1]["requiresAction"]["tool"], bot.used) == ("refund", ["refund"])


def test_each_item_of_a_map_carries_on_from_its_own_attempt(local):
    bot = Hosted(local, "bot", uses("first"), BROKEN, OK, uses("second"), BROKEN, OK)
    each = {"name": "each", "map": {"over": "[1, 1]", "as": "n", "parallelism": 1, "do": "one"}}
    assert local.run([each, *step()])["output"] == ["ok", "ok"]
    assert (bot.used, bot.results) == (["first", "second"], ["second done"])


def test_a_finished_delegation_is_reused_and_an_unfinished_one_carries_on_too(local):
    local.agent("quick", answers("quick done"))
    slow = Hosted(local, "slow", uses("refund", "ship"), OK, tool=lambda it: None if len(slow.used) == 2 else done(it))
    boss = Hosted(local, "boss", uses(delegate("quick"), delegate("slow")), OK)
    form_team(local, "boss", ["quick", "slow"])
    assert local.run(step("boss", timeoutSeconds=5))["output"] == "ok"
    assert (len(local.calls("quick")), slow.used) == (1, ["refund", "ship", "ship"])
    assert boss.results == ["quick done", "ok"]


def test_an_unfinished_delegation_is_the_same_operation_when_it_is_made_again(local):
    local.agent("refunder", held)
    Hosted(local, "boss", uses(delegate("refunder")), OK)
    form_team(local, "boss", ["refunder"])
    assert local.run(step("boss", timeoutSeconds=5))["error"]["type"] == "timeout"
    runs = [call.body["run"] for call in local.calls("refunder")]
    assert (len({each["id"] for each in runs}), len({each["operationId"] for each in runs})) == (3, 1)


def test_an_attempt_that_never_began_hands_on_what_the_one_before_it_did(local):
    bot = Hosted(local, "bot", uses("refund"), BROKEN, OK)
    local.workflow(step(retryDelaySeconds=10))
    run = local.start()
    local.delete("ModelRoute", "mock")
    local.sleep(15)
    again = Hosted(local, "bot", OK)
    assert local.rest(run)["output"] == "ok"
    assert (len(local.children(run)), bot.used, again.used, again.results) == (3, ["refund"], [], ["refund done"])


def test_a_retry_of_the_whole_run_carries_on_too_and_so_does_a_retry_of_that(local):
    bot = Hosted(local, "bot", uses("refund"), BROKEN, uses("notify"), BROKEN, OK)
    local.workflow(step(retries=0), "inner")
    run = local.run([{"name": "outer", "workflowRef": "inner"}])
    run = local.rest(local.retry(local.rest(local.retry(run))))
    assert (run["output"], bot.used, bot.results) == ("ok", ["refund", "notify"], ["refund done", "notify done"])


def test_the_retry_of_a_nested_workflow_repeats_no_call_of_an_agent_in_it(local):
    local.agent("first", lambda call: failing()(call) if len(local.calls("first")) == 2 else {"output": 1})
    local.agent("last", lambda call: failing()(call) if len(local.calls("last")) == 1 else {"output": 1})
    bot = Hosted(local, "bot", uses("refund"), OK, uses("notify"), OK, OK, OK)
    each = {"name": "each", "map": {"over": "[1, 1]", "as": "n", "do": "one", "join": "last"}}
    body = [{"name": "one", "agentRef": "bot", "next": "two"}, {"name": "two", "agentRef": "echo"}]
    first, last = {"name": "first", "agentRef": "first", "next": "each"}, {"name": "last", "agentRef": "last"}
    local.workflow([first, each, *body, last], "inner")
    local.workflow([{"name": "inner", "workflowRef": "inner"}], "middle")
    run = local.run([{"name": "outer", "workflowRef": "middle", "retries": 2, "retryDelaySeconds": 0}])
    assert (run["error"], bot.used, len(local.calls("first"))) == (None, ["refund", "notify"], 3)
    assert [each.turns[0]["calls"][0]["name"] for each in bot.requests[4:]] == ["refund", "notify"]


def test_an_agent_that_a_nested_workflows_retry_gives_another_task_starts_afresh(local):
    local.agent("first", lambda call: {"output": len(local.calls("first"))})
    bot = Hosted(local, "bot", uses("refund"), BROKEN, OK)
    first = {"name": "first", "agentRef": "first", "outputSchema": {}, "next": "one"}
    local.workflow([first, *step(retries=0, input={"order": "steps.first.output"})], "inner")
    run = local.run([{"name": "outer", "workflowRef": "inner", "retries": 1, "retryDelaySeconds": 0}])
    assert (run["output"], bot.results) == ("ok", [])


def test_an_agent_that_gets_an_earlier_task_back_carries_on_with_that_one(local):
    local.agent("first", lambda call: {"output": len(local.calls("first")) % 2})
    bot = Hosted(local, "bot", uses("refund"), BROKEN, uses("ship"), BROKEN, BROKEN, OK)
    first = {"name": "first", "agentRef": "first", "outputSchema": {}, "next": "one"}
    local.workflow([first, *step(retries=0, input={"order": "steps.first.output"})], "inner")
    run = local.run([{"name": "outer", "workflowRef": "inner", "retries": 3, "retryDelaySeconds": 0}])
    assert (run["output"], bot.used) == ("ok", ["refund", "ship"])
    assert [each.turns[0]["calls"][0]["name"] for each in bot.requests[4:]] == ["refund", "ship"]
    attempts = [each for each in local.store.runs.values() if each.agent == "bot"]
    assert [each.context.get("retry_of") for each in attempts[2:]] == [str(each.id) for each in attempts[1:3]]


def test_a_call_that_a_spent_budget_refused_is_not_held_against_a_retry(local):
    bot = Hosted(local, "bot", uses("refund"), uses("notify"), uses("notify"), OK)
    run = local.run(step(), budget={"maxTokens": 20})
    assert (run["error"]["type"], bot.used) == ("budget_exceeded", ["refund"])
    assert (local.rest(local.retry(run))["output"], bot.results) == ("ok", ["refund done"])


def test_a_fork_is_a_new_start(local):
    bot = Hosted(local, "bot", uses("refund"), BROKEN, OK)
    assert local.rest(local.fork(local.run(step(retries=0)), "one"))["output"] == "ok"
    assert bot.results == []
