"""Dollars that agents report, rolled up the tree and held to `maxCostUsd`."""

from functools import partial
from uuid import UUID

import pytest

from ctxmesh.engine import transitions
from ctxmesh.engine.agents import replies
from ctxmesh.engine.usage import Usage
from ctxmesh.specs.workflow import WorkflowSpec
from tests.support.local import held
from tests.support.stage import step
from tests.support.teams import form_team


def costing(dollars, **tokens):
    return lambda call: {"output": 1, "usage": {"costUsd": dollars, **tokens}}


def test_usage_adds_up_the_tree_and_one_unknown_cost_makes_the_sum_unknown(local):
    local.agent("cheap", costing(0.1, inputTokens=10, cachedInputTokens=4))
    local.agent("dear", costing(0.2, inputTokens=10, cachedInputTokens=1))
    local.agent("silent", costing(None, inputTokens=5))
    run = local.run([step("a", "cheap", next="b"), step("b", "silent", next="c"), step("c", "dear")])
    assert run["usage"] == {"inputTokens": 25, "outputTokens": 0, "cachedInputTokens": 5, "costUsd": None}
    assert [each["usage"]["costUsd"] for each in local.children(run)] == [0.1, None, 0.2]
    run = local.run([step("a", "cheap", next="b"), step("b", "echo", next="c"), step("c", "dear")])
    assert run["usage"]["costUsd"] == 0.3


def test_an_unknown_cost_does_not_lift_max_cost(local):
    local.agent("model", costing(0.5))
    local.agent("silent", costing(None, inputTokens=5))
    run = local.run([step("a", "silent", next="b"), step("b", "model", next="a")], budget={"maxCostUsd": 1})
    assert ("maxCostUsd" in run["error"]["message"], len(local.calls("model"))) == (True, 2)


def test_an_aborted_call_is_charged_once_to_a_run_that_has_ended(local):
    local.agent("slow", held)
    local.workflow([step("a", "slow")])
    run = local.start()
    local.cancel(run)
    charge = partial(transitions.charge, attempt=1, used=Usage(10, cost_usd=0.5))
    for _ in range(2):
        local.runtime.engine.on_run(UUID(local.children(run)[0]["id"]), charge)
    assert (local.get(run)["status"], local.get(run)["usage"]["costUsd"]) == ("cancelled", 0.5)


def paid_for(local, run, dollars):
    """Return the action by which the worker of the run's one call brings an answer that cost it that much."""
    claim, used = local.runtime.in_flight[UUID(local.children(run)[0]["id"])], Usage(10, cost_usd=dollars)
    claim.work.requests.append(used)
    answer = claim.work.reply_check.apply(replies.Done(1, usage=used))
    return partial(
        local.runtime.engine.on_run, claim.run_id, partial(transitions.take_answer, claim=claim, answer=answer)
    )


def test_an_answer_that_arrives_as_its_run_is_cancelled_is_charged_once(local):
    local.agent("slow", held)
    local.workflow([step("a", "slow")])
    complete = paid_for(local, run := local.start(), 0.5)
    local.cancel(run)
    complete()
    complete()
    assert (local.get(run)["status"], local.get(run)["usage"]["costUsd"]) == ("cancelled", 0.5)


@pytest.mark.parametrize("order", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_a_worker_that_lost_its_lease_is_charged_once_beside_the_one_that_took_over(local, order):
    local.agent("slow", held)
    local.workflow([step("a", "slow")])
    workers = [paid_for(local, run := local.start(), 0.5)]
    child = UUID(local.children(run)[0]["id"])
    local.runtime.engine.on_run(child, partial(transitions.requeue, attempt=1, worker_lost=True))
    local.runtime.advance(child)
    workers.append(paid_for(local, run, 0.25))
    for index in order:
        workers[index]()
    assert (local.children(run)[0]["status"], local.get(run)["usage"]["costUsd"]) == ("succeeded", 0.75)


def test_no_step_starts_once_max_cost_is_spent(local):
    local.agent("model", costing(0.1))
    run = local.run([step("a", "model", next="a")], budget={"maxCostUsd": 0.8})
    assert (run["error"]["type"], run["usage"]["costUsd"]) == ("budget_exceeded", 0.8)
    assert "has spent its maxCostUsd of 0.8." in run["error"]["message"]


def test_a_team_delegates_no_more_once_max_cost_is_spent(local):
    wanted = {"id": "1", "name": "delegate_to", "arguments": {"sub_agent": "model", "task": "go"}}
    local.agent("boss", lambda call: {"toolCalls": [wanted]})
    local.agent("model", costing(0.6))
    form_team(local, "boss", ["model"], spawnBudget={"maxCostUsd": 1})
    run = local.rest(local.start_agent("boss", "go"))
    assert (run["error"]["type"], run["usage"]["costUsd"]) == ("budget_exceeded", 1.2)


@pytest.mark.parametrize("cost", [-0.01, "0.1", True, 1e300])
def test_a_reported_cost_is_a_number_of_dollars(cost):
    with pytest.raises(replies.Malformed, match="costUsd as a number of US dollars"):
        replies.parse({"output": 1, "usage": {"costUsd": cost}})


def test_a_budget_without_max_cost_keeps_the_hash_that_it_was_released_with():
    spec = {"registryRef": "main", "steps": [{"name": "a", "agentRef": "a"}], "budget": {"maxTokens": 9}}
    assert WorkflowSpec.parse(spec).hash == "c0cb51ee6e709e7ad8788486468f039d45276c8f1b635a1ddbfffbd0a2474df8"
