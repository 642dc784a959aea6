"""Asynchronous messages, and dead letters."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctxmesh import Client, Refusal
from tests.support import manifests
from tests.support.agents import hang
from tests.support.mesh import claims, refusal
from tests.support.waiting import eventually


def broken(call):
    return {"error": {"type": "tool_error", "message": "Out of \x1b[31mtea."}}


def send(mesh, call, target="b", payload="hello", key=None, by="a"):
    return mesh.hop(call, target, payload, mode="async", headers={"Idempotency-Key": key} if key else None, by=by)


def letters(mesh):
    return list(mesh.sdk.dead_letters("main"))


def bury(mesh, count=1, **options):
    mesh.registry(guards={"maxDeliveries": 1})
    mesh.agent("b", broken)
    _, call = mesh.open(**options)
    for _ in range(count):
        send(mesh, call)
    mesh.complete(call, {"output": "sent"})
    return eventually(lambda: len(letters(mesh)) == count and letters(mesh))


def test_a_message_is_a_root_run_in_the_senders_trace_that_outlives_it_and_carries_on_its_chain(mesh):
    mesh.registry(guards={"maxDepth": 2})
    mesh.agent("b", mesh.later)
    mesh.agent("d")
    mesh.forward("c", "d")
    run, call = mesh.open()
    accepted = send(mesh, call)
    [arrived] = eventually(lambda: mesh.calls("b"))
    mesh.sdk.cancel(run.id)

    assert accepted.status_code == 202
    envelope = claims(arrived.headers["X-A2A-Envelope"])
    assert (envelope["messageId"], envelope["depth"]) == (accepted.json()["messageId"], 1)
    assert refusal(mesh.hop(arrived, "a", by="b")) == (403, "cycle_detected")
    assert mesh.hop(arrived, "c", by="b").json()["output"][1]["error"]["code"] == "depth_exceeded"
    onward = claims(mesh.calls("c")[0].headers["X-A2A-Envelope"])
    assert (onward["depth"], onward["path"], onward["budgetRemaining"]) == (2, [mesh.id("a"), mesh.id("b")], 30)

    mesh.complete(arrived, {"output": "received"})
    delivery = mesh.sdk.run(mesh.events(run, "hop")[0]["deliveryRunId"])
    assert (delivery.input, delivery.result(), delivery.parent_run_id) == ("hello", "received", None)
    assert (delivery.trace_id, delivery.user) == (run.trace_id, run.user)
    assert (delivery.sender_run_id, delivery.message_id) == (run.id, envelope["messageId"])


def test_a_message_is_no_turn_of_its_conversation(mesh):
    mesh.agent("b", hang)
    conversation = mesh.sdk.start_conversation(agent="a")
    run, call = mesh.open(start=lambda: mesh.sdk.send(conversation.id, "first"))
    send(mesh, call)
    mesh.complete(call, {"output": "one"})
    [arrived] = eventually(lambda: mesh.calls("b"))

    mesh.agent("a", lambda call: {"output": "two"})
    assert mesh.sdk.wait(mesh.sdk.send(conversation.id, "second", if_busy="reject").id, 60).result() == "two"
    assert [each.content for each in mesh.sdk.messages(conversation.id)] == ["first", "one", "second", "two"]
    assert (arrived.headers["X-Conversation-Id"], "history" in arrived.body) == (conversation.id, False)

    mesh.sdk.cancel(mesh.events(run, "hop")[0]["deliveryRunId"])
    assert [(each.error.type, each.deliveries) for each in letters(mesh)] == [("cancelled", 1)]


def test_what_a_delivery_starts_is_held_to_the_senders_budget(mesh):
    def delegating(call):
        tool = {"id": "1", "name": "delegate_to", "arguments": {"sub_agent": "c", "task": "go"}}
        return {"output": call.body["toolResults"][0]["code"]} if "toolResults" in call.body else {"toolCalls": [tool]}

    mesh.agent("boss", delegating)
    mesh.sdk.apply([manifests.team("office", "boss", ["c"])])
    spec = {"registryRef": "main", "budget": {"maxTotalSpawns": 1}, "steps": [{"name": "one", "agentRef": "a"}]}
    run, call = mesh.open(start=lambda: mesh.sdk.start_workflow(spec, {}))
    send(mesh, call, "boss")
    assert mesh.sdk.wait(mesh.events(run, "hop")[0]["deliveryRunId"], 60).result() == "total_spawns_exceeded"


def test_one_key_is_one_message_and_one_hop(mesh):
    mesh.registry(guards={"hopBudget": 1})
    run, call = mesh.open()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: send(mesh, call, key="order-1"), range(6)))
    assert [each.status_code for each in answers] == [202] * 6
    [hop] = mesh.events(run, "hop")
    assert {each.json()["messageId"] for each in answers} == {hop["messageId"]}
    assert refusal(send(mesh, call, payload="other", key="order-1")) == (409, "idempotency_conflict")
    assert refusal(send(mesh, call, key="order-2")) == (429, "budget_exceeded")
    mesh.sdk.wait(hop["deliveryRunId"], 60)

    _, later_call = mesh.open()
    assert send(mesh, later_call, key="order-1").json() == {"messageId": hop["messageId"]}
    assert len(mesh.calls("b")) == 1
    assert send(mesh, later_call, key="order-2").status_code == 202  # its refusal did not use the key up
    eventually(lambda: len(mesh.calls("b")) == 2)


def test_it_is_retried_with_back_off_and_then_kept_with_its_envelope_and_last_error(mesh):
    mesh.agent("b", broken)
    message_id = send(mesh, mesh.open()[1], payload={"nul": "\0"}).json()["messageId"]
    [letter] = eventually(lambda: letters(mesh), interval=0.2)

    first, second, third = mesh.calls("b")
    assert second.at - first.at >= 0.75
    assert third.at - second.at >= 1.5
    assert {claims(each.headers["X-A2A-Envelope"])["messageId"] for each in (first, second, third)} == {message_id}
    assert (letter.id, letter.sender, letter.receiver, letter.deliveries) == (message_id, "a", "b", 3)
    assert (letter.payload, letter.error.type, letter.envelope["path"]) == ({"nul": "\0"}, "tool_error", [mesh.id("a")])
    assert mesh.events(mesh.sdk.run(letter.run_id), "dead_letter") == [{"messageId": message_id, "deliveries": 3}]
    mesh.registry("other")
    assert list(mesh.sdk.dead_letters("other")) == []
    with pytest.raises(Refusal, match="not found"):
        mesh.sdk.discard("other", letter.id)


def test_a_retry_that_succeeds_leaves_no_letter(mesh):
    mesh.agent("b", lambda call: broken(call) if len(mesh.calls("b")) == 1 else {"output": call.input})
    mesh.hop(mesh.open()[1], "b", mode="async", content=b"null")
    retry = eventually(lambda: mesh.calls("b")[1:])[0]
    assert mesh.sdk.wait(retry.body["run"]["id"], 60).result() is None
    assert letters(mesh) == []


def test_a_redrive_is_checked_against_todays_rules_and_happens_once(mesh):
    [letter] = bury(mesh)

    def redrive(_=None):
        try:
            return mesh.sdk.redrive("main", letter.id)
        except Refusal as refused:
            return refused.code

    mesh.agent("b", allowedCallers=["c"])
    assert redrive() == "caller_not_allowed"
    mesh.agent("b", registry=None)
    assert redrive() == "cross_registry_denied"
    mesh.sdk.delete("agentdeployments", "b")
    assert redrive() == "unknown_target"
    assert letters(mesh) == [letter]

    mesh.agent("b", broken)
    mesh.sdk.wait(redrive().id, 60)
    assert [each.id for each in letters(mesh)] == [letter.id]

    mesh.agent("b")
    with ThreadPoolExecutor(4) as pool:
        [run] = [each for each in pool.map(redrive, range(4)) if each != "not_found"]
    assert mesh.sdk.wait(run.id, 60).result() == "hello"
    assert (len(mesh.calls("b")), letters(mesh)) == (1, [])


def test_a_redrive_is_safe_to_repeat_with_an_idempotency_key(mesh):
    [letter] = bury(mesh)
    mesh.agent("b")
    path = f"/api/namespaces/{mesh.namespace}/agentregistries/main/dead-letters/{letter.id}/redrive"
    editor = mesh.platform.http(mesh.platform.token(f"editor-{mesh.namespace}", mesh.namespace, "editor"))
    first, second = (editor.post(path, headers={"Idempotency-Key": "once"}) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["id"]) == (202, 202, first.json()["id"])


def test_a_letter_is_seen_and_controlled_as_its_run_is(mesh):
    def token(user, role):
        return mesh.platform.token(f"{user}-{mesh.namespace}", mesh.namespace, role)

    owner = token("owner", "runner")
    with Client(mesh.platform.url, owner, mesh.namespace) as client:
        [letter] = bury(mesh, start=lambda: client.start_agent("a", "go"))
    path = f"/api/namespaces/{mesh.namespace}/agentregistries/main/dead-letters"
    stranger, runner, viewer = (
        mesh.platform.http(each)
        for each in (mesh.platform.token("stranger"), token("runner", "runner"), token("viewer", "viewer"))
    )

    assert stranger.get(path).status_code == 404
    assert runner.get(path).json()["results"] == []
    assert viewer.get(f"{path}/{letter.id}").json()["payload"] == "hello"
    for http, status in [(stranger, 404), (runner, 404), (viewer, 403)]:
        assert http.post(f"{path}/{letter.id}/redrive").status_code == status
        assert http.delete(f"{path}/{letter.id}").status_code == status

    token("owner", "viewer")
    assert refusal(mesh.platform.api.post(f"{path}/{letter.id}/redrive")) == (403, "caller_not_allowed")
    token("owner", "runner")
    assert mesh.platform.http(owner).delete(f"{path}/{letter.id}").status_code == 204
    audited = mesh.platform.sql("SELECT action FROM registry_auditentry WHERE target = %s", [f"DeadLetter/{letter.id}"])
    assert (audited, letters(mesh)) == ([("discard",)], [])


def test_the_command_lists_discards_and_redrives(mesh):
    first, second = bury(mesh, 2)

    def run(*arguments):
        return mesh.platform.cli("deadletters", *arguments, "-n", mesh.namespace)

    listed = run("list", "main").stdout
    assert (first.id in listed, second.id in listed, "tool_error" in listed) == (True, True, True)
    assert "\x1b" not in listed
    assert run("discard", "main", first.id).returncode == 0
    mesh.agent("b")
    partly = run("redrive", "main", first.id, second.id, "-o", "json")
    assert (partly.returncode, f"{first.id}: not_found" in partly.stderr) == (1, True)
    [delivery] = json.loads(partly.stdout)
    assert mesh.sdk.wait(delivery["id"], 60).result() == "hello"
