"""A failure that may pass fails no run: the call is delivered again, and the run says what it waits for."""

import pytest

from ctxmesh.engine.agents.replies import Outage
from tests.support.local import LocalTalk, held
from tests.support.stage import failing, fan, step

AWAY = Outage("It answered with HTTP status 502.")
BUSY = Outage("Slow down.", busy=True)


def recovers(local, outage):
    local.agent("flaky", lambda call: outage if len(local.calls("flaky")) == 1 else {"output": 1})


@pytest.mark.parametrize(("outage", "reason"), [(AWAY, "agent_unavailable"), (BUSY, "agent_busy")])
def test_a_passing_failure_is_delivered_again_under_the_same_key_and_costs_no_retry(local, outage, reason):
    recovers(local, outage)
    run = local.run([step("a", "flaky")])
    assert (run["output"], run["waitingFor"], local.steps(run)) == (1, None, ["a"])
    first, second = local.calls("flaky")
    assert first.key == second.key
    assert [each["data"]["reason"] for each in local.events(run, "redelivery")] == [reason]


def test_a_busy_agent_is_called_again_no_sooner_than_it_says(local):
    recovers(local, Outage("Slow down.", retry_after=20, busy=True))
    assert local.run([step("a", "flaky")])["output"] == 1
    first, second = local.calls("flaky")
    assert second.at - first.at >= 20


@pytest.mark.parametrize("seconds", [0, 1, 60])
def test_an_agent_that_stays_away_fails_the_run_with_the_last_cause(local, seconds):
    run = local.answer_of(lambda call: AWAY, unavailableSeconds=seconds, timeoutSeconds=600)
    assert (run["error"]["type"], AWAY.message in run["error"]["message"]) == ("agent_error", True)
    assert (len(local.calls("solo")) > 1) == bool(seconds)


def test_a_busy_agent_has_its_whole_timeout_and_the_timeout_quotes_it(local):
    local.agent("busy", lambda call: BUSY, timeoutSeconds=100, unavailableSeconds=0)
    run = local.start_agent("busy")
    local.sleep(99)
    assert local.get(run)["waitingFor"]["reason"] == "agent_busy"
    local.sleep(1)
    error = local.get(run)["error"]
    assert (error["type"], BUSY.message in error["message"]) == ("timeout", True)


def test_a_queued_run_says_what_it_waits_for(local):
    def waiting_for(run):
        return {each["reason"]: each["message"] for child in local.children(run) if (each := child["waitingFor"])}

    local.agent("narrow", held, maxConcurrency=1)
    local.agent("broken", failing())
    local.workflow([fan(parallelism=2), step("body", "narrow")])
    local.workflow([step("a", "broken", retries=1, retryDelaySeconds=600)], name="retrying")
    assert "maxConcurrency of 1" in waiting_for(local.start({"items": [1, 2]}))["max_concurrency"]
    assert "It broke." in waiting_for(local.start(name="retrying"))["retry"]
    talk = LocalTalk(local, agent="narrow")
    talk.send("first")
    assert talk.send("second")["waitingFor"]["reason"] == "turn"


def test_time_spent_busy_does_not_count_as_unavailable(local):
    replies = iter([AWAY, Outage("Slow down.", retry_after=100, busy=True), AWAY, {"output": 1}])
    assert local.answer_of(lambda call: next(replies))["status"] == "succeeded"
