"""A failure that may pass fails no run: the call is delivered again, and the run says what it waits for."""

import pytest
from aiohttp import web

from tests.support.agents import hang
from tests.support.stage import step
from tests.support.waiting import eventually


def status(code, body=None):
    async def handler(call):
        return web.json_response(body, status=code) if body else web.Response(text="<h1>Oops</h1>", status=code)

    return handler


async def hang_up(call):
    call.request.transport.abort()
    return {}


async def break_off(call):
    response = web.StreamResponse(headers={"Content-Length": "100"})
    await response.prepare(call.request)
    await response.write(b'{"output": ')
    return await hang_up(call)


def waiting_for(stage, run, reason):
    def found():
        runs = [stage.get(run), *stage.children(run)]
        return next((each for each in runs if (each["waitingFor"] or {}).get("reason") == reason), None)

    return eventually(found)["waitingFor"]["message"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (hang_up, "agent_unavailable"),
        (break_off, "agent_unavailable"),
        (status(408), "agent_unavailable"),
        (status(502), "agent_unavailable"),
        (status(504, {"error": {"type": "gateway_timeout"}}), "agent_unavailable"),
        (status(429, {"error": {"type": "rate_limit_error", "message": "Slow down."}}), "agent_busy"),
        (status(503, {"error": "overloaded"}), "agent_busy"),
    ],
)
def test_a_passing_failure_is_delivered_again_under_the_same_key_and_costs_no_retry(stage, fault, reason):
    async def flaky(call):
        return await fault(call) if len(stage.agents.calls("flaky")) == 1 else {"output": 1}

    stage.agent("flaky", flaky)
    run = stage.run([step("a", "flaky")])
    assert (run["output"], run["waitingFor"], stage.steps(run)) == (1, None, ["a"])
    first, second = stage.calls("flaky")
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]
    assert [each["data"]["reason"] for each in stage.events(run, "redelivery")] == [reason]


def test_a_run_says_which_agent_it_cannot_reach_and_goes_on_once_it_can(stage):
    stage.agents.stop()
    run = stage.start_agent("echo", 1)
    assert "Cannot connect to echo" in waiting_for(stage, run, "agent_unavailable")
    stage.agents.restart()
    assert stage.rest(run)["output"] == 1


def test_an_agent_that_may_not_be_away_fails_the_run_with_its_status(stage):
    run = stage.answer_of(status(502), unavailableSeconds=0)
    assert (run["error"]["type"], "HTTP status 502" in run["error"]["message"]) == ("agent_error", True)
    assert len(stage.calls("solo")) == 1


def test_a_busy_agent_has_its_whole_timeout_and_the_timeout_quotes_it(stage):
    run = stage.answer_of(status(429, {"error": {"message": "Slow down."}}), timeoutSeconds=1, unavailableSeconds=0)
    assert (run["error"]["type"], "Slow down." in run["error"]["message"]) == ("timeout", True)


def test_a_dead_agent_gets_probes_and_not_every_runs_calls(stage):
    stage.agent("dead", status(502))
    stage.workflow([step("a", "dead")])
    first = [stage.start() for _ in range(6)]
    stage.calls("dead", 6)
    runs = [stage.start() for _ in range(40)]
    for run in runs:
        assert "502" in waiting_for(stage, run, "agent_unavailable")
    called = {call.body["run"]["rootRunId"] for call in stage.calls("dead")}
    assert len(called & {run["id"] for run in runs}) < len(runs) / 2
    stage.agent("dead")
    assert {stage.rest(run)["status"] for run in first + runs} == {"succeeded"}


def test_an_agent_that_restarts_five_times_under_200_workflows_fails_none(stage):
    stage.agent("slow", hang)
    stage.workflow([step("a", "slow", next="b"), step("b", "slow")])
    runs = [stage.start(n) for n in range(200)]
    for _ in range(4):
        eventually(lambda: any(not each.finished for each in stage.calls("slow")))
        stage.agents.stop()
        stage.agents.restart()
    stage.agents.stop()
    stage.agent("slow")
    stage.agents.restart()
    assert [stage.rest(run)["output"] for run in runs] == list(range(200))
    assert len({call.headers["Idempotency-Key"] for call in stage.calls("slow")}) == 400 < len(stage.calls("slow"))
