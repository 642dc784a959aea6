"""An agent that replies 202, and answers later. It stands behind its launcher."""

import threading

import pytest

from tests.support import manifests
from tests.support.mesh import refusal
from tests.support.waiting import eventually


def waiting(mesh, **options):
    run, call = mesh.open(**options)
    eventually(lambda: mesh.sdk.run(run.id).status == "waiting")
    return run, call


def test_the_first_answer_counts_and_a_second_changes_nothing(mesh):
    run, call = waiting(mesh)
    answer = {"output": "first", "usage": {"inputTokens": 3}}
    assert mesh.complete(call, answer).json() == {"id": run.id, "status": "succeeded"}
    for again in (answer, {"output": "second"}):
        assert refusal(mesh.complete(call, again)) == (409, "call_closed")
    run = mesh.sdk.run(run.id)
    assert (run.result(), run.usage.input_tokens) == ("first", 3)


def test_an_answer_before_the_202_is_kept_and_the_202_does_not_disturb_the_next_turn(mesh):
    next_turn = threading.Event()

    def hasty(call):
        if "state" in call.body:
            next_turn.set()
            eventually(lambda: mesh.calls("a")[0].finished)
            return {"output": call.body["state"]}
        mesh.complete(call, {"toolCalls": [{"id": "1", "name": "none"}], "state": "early"})
        next_turn.wait(60)
        return mesh.later(call)

    mesh.agent("a", hasty)
    assert mesh.sdk.wait(mesh.sdk.start_agent("a", "go").id, 60).result() == "early"
    assert len(mesh.calls("a")) == 2


def test_an_answer_before_the_202_wakes_the_workflow(mesh):
    def hasty(call):
        mesh.complete(call, {"output": "early"})
        return mesh.later(call)

    mesh.agent("a", hasty)
    steps = [{"name": "one", "agentRef": "a", "next": "two"}, {"name": "two", "agentRef": "b"}]
    run = mesh.sdk.start_workflow({"registryRef": "main", "steps": steps}, "go")
    assert mesh.sdk.wait(run.id, 60).result() == "go"
    assert [each.output for each in mesh.sdk.tree(run.id)[1:]] == ["early", "go"]


def test_an_answer_after_a_cancel_is_refused(mesh):
    run, call = waiting(mesh)
    mesh.sdk.cancel(run.id)
    assert refusal(mesh.complete(call, {"output": 1})) == (409, "call_closed")
    assert (mesh.sdk.run(run.id).status, mesh.sdk.run(run.id).output) == ("cancelled", None)


def test_with_no_answer_the_run_expires(mesh):
    run, call = mesh.open(timeoutSeconds=2)
    assert (mesh.sdk.wait(run.id, 60).status, mesh.sdk.run(run.id).error.type) == ("expired", "timeout")
    assert refusal(mesh.complete(call, {"output": 1})) in [(401, "unauthenticated"), (409, "call_closed")]


def test_only_the_token_of_the_open_call_answers(mesh):
    run, call = waiting(mesh)
    _, other = waiting(mesh, name="b")
    path = f"/api/runs/{run.id}/complete"
    assert refusal(mesh.platform.api.post(path, json={"output": 1})) == (401, "unauthenticated")
    others = {"Authorization": other.headers["Authorization"]}
    assert refusal(mesh.platform.api.post(path, json={"output": 1}, headers=others)) == (403, "forbidden")
    assert mesh.platform.api.get(f"/api/runs/{run.id}", headers=others).status_code == 401

    mesh.complete(call, {"toolCalls": [{"id": "1", "name": "none"}]})
    [second] = eventually(lambda: mesh.calls("a")[1:])
    assert refusal(mesh.complete(call, {"output": "stale"})) == (409, "call_closed")
    assert refusal(mesh.complete(second, {"answer": "misspelt"})) == (422, "invalid")
    assert mesh.complete(second, {"output": "fresh"}).status_code == 200
    assert mesh.sdk.run(run.id).result() == "fresh"


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        ({"output": 1}, "agent_error"),
        ({"output": "a secret"}, "guardrail_denied"),
        ({"error": {"type": "tool_error", "message": "No."}}, "tool_error"),
    ],
)
def test_it_is_judged_as_any_answer_is(mesh, answer, failure):
    rules = {"patternDenylist": [{"name": "hush", "pattern": "secret"}]}
    mesh.sdk.apply([manifests.manifest("GuardrailPolicy", "hush", None, rules)])
    run, call = waiting(mesh, guardrailPolicyRef="hush", runtime={"outputSchema": {"type": "string"}})
    assert mesh.complete(call, answer).json()["status"] == "failed"
    assert mesh.sdk.run(run.id).error.type == failure
