"""Retries over HTTP, from rows in PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stage import accepted, failing, fan, refusal, step
from tests.support.steps import parallel, value

STEPS = [
    fan(parallelism=2),
    parallel("a", "b", name="body", join="v"),
    step("a"),
    step("b", next="c"),
    step("c", "work"),
    value("v", "[steps.a.output, steps.c.output]"),
]


def retry(stage, run, api=None, **options):
    return (api or stage.api).post(f"/api/runs/{run['id']}/retry", **options)


@pytest.fixture
def failed(stage):
    stage.agent("work", lambda call: failing()(call) if call.input == 3 else {"output": call.input})
    run = stage.run(STEPS, {"items": [0, 1, 2, 3]})
    stage.agent("work")
    return run


def succeeded(stage, *runs):
    children = [child for run in runs for child in stage.children(run)]
    return sorted((each["step"], each["input"]) for each in children if each["agent"] and each["status"] == "succeeded")


def test_a_retry_pays_for_nothing_twice_and_both_runs_link_to_each_other(stage, failed):
    first, repeat = (accepted(retry(stage, failed, headers={"Idempotency-Key": failed["id"]})) for _ in range(2))
    assert stage.rest(first)["output"] == [[n, n] for n in range(4)]
    assert succeeded(stage, failed, first) == [(name, n) for name in "abc" for n in range(4)]
    assert (first["forkedFromRunId"], stage.get(failed)["forkRunIds"]) == (failed["id"], [repeat["id"]])


def test_retries_that_race_with_no_key_make_one_run(stage, failed):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: accepted(retry(stage, failed)), range(4)))
    stage.rest(runs[0])
    runs.append(accepted(retry(stage, failed)))
    assert [*{run["id"] for run in runs}] == stage.get(failed)["forkRunIds"] == [runs[0]["id"]]


def test_a_retry_keeps_its_conversation_unless_that_is_another_users(stage):
    stage.agent("work", failing())
    stage.workflow([step("a", "work")])
    ron, where = stage.client("ron", "runner"), {"namespace": stage.namespace}
    own = ron.post("/api/conversations", json={**where, "agent": "echo"}).json()["id"]
    for given, by, kept in [("ticket-7", None, "ticket-7"), (own, ron, own), (own, None, None)]:
        run = stage.rest(accepted(ron.post("/api/workflows/flow/runs", json={**where, "conversationId": given})))
        again = stage.rest(accepted(retry(stage, run, by)))
        assert (again["conversationId"], again["error"]) == (kept, run["error"])


def test_a_retry_is_refused_with_its_cause(stage, failed):
    assert refusal(retry(stage, failed, json={"latest": True}))[0] == 422
    assert refusal(retry(stage, failed, stage.client("vic", "viewer")))[0] == 403
    assert refusal(retry(stage, stage.children(failed)[0])) == (422, "not_a_workflow")
    assert refusal(retry(stage, stage.run([step("a")]))) == (409, "not_retryable")


def test_the_command_retries_and_prints_the_output(stage, failed):
    assert json.loads(stage.platform.cli("retry", failed["id"]).stdout) == [[n, n] for n in range(4)]
