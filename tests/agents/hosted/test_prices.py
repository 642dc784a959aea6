"""What a hosted agent's turns cost, and `maxCostUsd`."""

import asyncio

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

from apps.agents.hosted import exchange, prices
from ctxmesh.specs.modelroute import Provider
from tests.support.models import chunk, says, silence
from tests.support.stage import step
from tests.support.waiting import eventually

PRICE = {"inputPerMillion": 1000, "outputPerMillion": 2000}
LOCAL = {"apiBase": "http://127.0.0.1/v1", "model": "local"}


@pytest.mark.parametrize(
    ("provider", "cost"),
    [
        (LOCAL, None),
        ({**LOCAL, "price": PRICE}, 3.0),
        ({**LOCAL, "price": {**PRICE, "cachedInputPerMillion": 0}}, 2.6),
        ({**LOCAL, "model": "gpt-4.1"}, 0.0094),
        ({"provider": "anthropic", "model": "no-such-model"}, None),
        ({"provider": "mock"}, 0),
    ],
)
def test_a_routes_own_price_comes_before_the_public_one(provider, cost):
    tokens = RequestUsage(input_tokens=1000, cache_read_tokens=400, output_tokens=1000)
    assert prices.usage(Provider.parse(provider), tokens).cost_usd == cost


def test_thinking_that_is_only_in_the_total_counts_and_a_repeated_count_counts_once(ask, models):
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}}
    run = ask(providers=[{**models.add("bot", [usage, chunk("stop", content="Yes."), usage]), "price": PRICE}])
    assert run["usage"] == {"inputTokens": 10, "outputTokens": 105, "cachedInputTokens": 0, "costUsd": 0.22}


def test_replies_that_broke_off_or_were_cut_off_are_paid_for(ask, models):
    def ending(reason):
        return {**models.add(reason, [chunk(reason, content="Hal"), says("")[-1]]), "price": PRICE}

    run = ask(providers=[ending("error"), ending("length")])
    assert (run["status"], run["usage"]["costUsd"]) == ("failed", 0.04)


def test_under_max_cost_a_model_without_a_price_is_not_called(stage, host, models):
    unpriced, priced = models.add("unpriced", says("Free?")), {**models.add("priced", says("Paid.")), "price": PRICE}
    host("bot", providers=[unpriced])
    error = stage.run([step("a", "bot")], budget={"maxCostUsd": 1})["error"]
    assert (error["type"], "has no known price" in error["message"]) == ("budget_exceeded", True)
    host("bot", providers=[unpriced, priced])
    run = stage.run([step("a", "bot")], budget={"maxCostUsd": 1})
    assert (run["output"], run["usage"]["costUsd"], models.asked("unpriced")) == ("Paid.", 0.02, [])


def test_under_max_cost_a_provider_that_reports_no_tokens_is_not_free(stage, host, models):
    host("bot", providers=[{**models.add("bot", [chunk("stop", content="x" * 1000)]), "price": PRICE}])
    run = stage.run([step("a", "bot", next="a")], budget={"maxCostUsd": 1})
    assert ("maxCostUsd" in run["error"]["message"], len(models.asked("bot"))) == (True, 2)


def test_a_request_that_times_out_or_is_cancelled_is_paid_for(stage, host, models):
    providers = [{**models.add("bot", says("Loaded."), [silence]), "price": PRICE}]
    host("bot", providers=providers)
    stage.rest(stage.start_agent("bot", "Hi"))
    stage.workflow([step("a", "bot", retries=5, retryDelaySeconds=0)], budget={"maxCostUsd": 1})
    run = stage.start("x" * 4000)
    eventually(lambda: len(models.asked("bot")) == 2)
    stage.cancel(run)
    assert eventually(lambda: stage.get(run)["usage"]["costUsd"]) == pytest.approx(1, abs=0.1)

    host("bot", providers=providers, timeoutSeconds=1)
    assert "maxCostUsd" in stage.rest(stage.start("x" * 4000))["error"]["message"]


def test_an_abort_that_comes_while_a_request_is_being_counted_waits_for_the_count():
    async def abort_the_count():
        counted, began = [], asyncio.Event()

        async def count():
            began.set()
            await asyncio.sleep(0.01)
            counted.append("usage")

        call = asyncio.create_task(exchange._to_its_end(count()))
        await began.wait()
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled(), counted

    assert asyncio.run(abort_the_count()) == (True, ["usage"])


def test_output_that_broke_off_before_it_was_counted_is_estimated():
    response = ModelResponse([TextPart("x" * 400)], usage=RequestUsage(input_tokens=70, output_tokens=1))
    tokens = prices.tokens_of(4000, response)
    assert (tokens.input_tokens, tokens.output_tokens) == (70, 100)
