"""Each test plants a marker wherever text can go, and then searches every table, Redis and the logs for it."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from aiohttp import web
from django.apps import apps

from apps.runs.payloads import MAX_INLINE_BYTES, PayloadText
from apps.runs.runtime import hooks
from tests.support import manifests
from tests.support.agents import hang
from tests.support.manual import blocks
from tests.support.models import says
from tests.support.stage import accepted, failing, refusal, step
from tests.support.teams import Talk, asks, delegate, form_team, hand_off, seat, stored_anywhere
from tests.support.waiting import eventually
from tests.support.webhooks import Receiver


@pytest.fixture
def marker():
    return f"marker-{secrets.token_hex(6)}"


def large(text):
    """Return a value that is stored in parts, one within another."""
    return {"parts": {str(n): text + str(n) * MAX_INLINE_BYTES for n in range(2)}, "rest": [text] * 400}


def holders(stage, text):
    redis = stage.platform.redis
    readers = {b"string": redis.get, b"hash": redis.hgetall, b"set": redis.smembers}
    readers |= {b"list": lambda key: redis.lrange(key, 0, -1), b"zset": lambda key: redis.zrange(key, 0, -1)}
    keys = [key for key in redis.scan_iter() if text in repr((key, readers.get(redis.type(key), str)(key)))]
    return {*stored_anywhere(stage.platform, text), *keys}


def tables_naming(stage, id):
    return {each for each in stored_anywhere(stage.platform, id) if not each.endswith(".log")}


def erase(stage, run, api=None):
    return (api or stage.api).delete(f"/api/runs/{run['id']}")


def audited(stage):
    query = (
        "SELECT action, target, detail FROM registry_auditentry WHERE namespace = %s AND action <> 'apply' ORDER BY id"
    )
    return stage.platform.sql(query, [stage.namespace])


def test_every_table_that_names_a_run_is_known_to_erasure():
    """A new one goes in `hooks.erased_with_run`. A `RemoteTask` holds no text, and goes once its run has."""
    naming = {
        each for each in apps.get_models() if {"run_id", "root_id"} & {field.attname for field in each._meta.fields}
    }
    others = {each.__name__ for each in naming - {model for model, _ in hooks.erased_with_run}}
    assert others == {"Run", "Event", "TurnEntry", "IdempotencyKey", "RunTerm", "RemoteTask"}
    with_parts = [each for each in apps.get_models() if any(isinstance(f, PayloadText) for f in each._meta.fields)]
    assert [each.__name__ for each in with_parts] == ["Run"]


def test_nothing_is_left_of_a_workflow_its_forks_and_their_webhooks(stage, marker):
    stage.apply(manifests.registry(webhooks=[Receiver(stage, status=500).webhook]))
    stage.agent("boss", asks(delegate("echo", marker)))
    stage.agent("broken", failing(message=marker))
    form_team(stage, "boss", ["echo"])
    steps = [step("copy", next="team"), step("team", "boss", approval=True, next="last"), step("last", "broken")]
    body = {"spec": {"registryRef": "main", "description": marker, "steps": steps}, "conversationId": marker}
    body |= {"input": large(marker), "labels": {"order": marker}}

    def start():
        return accepted(stage.post("/api/workflows/runs", headers={"Idempotency-Key": marker}, **body))

    run = stage.rest(start())
    stage.decide(run, reason=marker).raise_for_status()
    assert stage.rest(run)["error"]["message"] == marker
    fork = stage.rest(accepted(stage.api.post(f"/api/runs/{run['id']}/fork", json={"fromStep": "team"})))
    stage.cancel(fork)
    again = stage.rest(accepted(stage.api.post(f"/api/runs/{fork['id']}/fork", json={"fromStep": "team"})))
    bystander = stage.rest(stage.start_agent("echo", large("other")))
    before = holders(stage, marker)
    assert before >= {"runs_run", "runs_event", "runs_payloadpart", "runs_turnentry", "workflows_pin"}
    assert before >= {"registry_auditentry", "webhooks_webhookdelivery"}

    unfinished = erase(stage, run)
    assert refusal(unfinished) == (409, "not_finished")
    assert f"{again['id']}, a fork, is requires_action" in unfinished.text
    assert (holders(stage, marker), stage.get(run)["status"]) == (before, "failed")
    stage.cancel(again)
    assert erase(stage, run).status_code == 204

    assert holders(stage, marker) == set()
    assert [tables_naming(stage, each["id"]) for each in (run, fork, again)] == [{"registry_auditentry"}] * 3
    assert stage.get(bystander) == bystander
    assert ("approve", f"Run/{run['id']}", '{"owner":"admin","kind":"step_approval","step":"team"}') in audited(stage)
    assert audited(stage)[-3][:2] == ("erase", f"Run/{run['id']}")
    assert refusal(erase(stage, run)) == (404, "not_found")
    # The key is free again, and the spec is stored anew by a server that remembers having stored it.
    restarted = stage.rest(start())
    assert restarted["id"] != run["id"]
    assert "workflows_pin" in holders(stage, marker)
    stage.cancel(restarted)


def test_signals_values_answers_and_retries_go_too_and_spare_their_neighbours(stage, marker):
    stage.agent("broken", failing())
    steps = [
        {"name": "paid", "wait": {"signal": "payment"}, "outputSchema": {}, "next": "sum"},
        {"name": "sum", "value": {"all": "[steps.paid.output, input]"}, "next": "check"},
        {"name": "check", "ask": {"prompt": "Right?"}, "outputSchema": {}, "next": "last"},
        step("last", "broken", input={"sum": "steps.sum.output", "check": "steps.check.output"}),
    ]
    stage.workflow(steps)
    conversation = Talk(stage, agent="echo").id  # so that both share a stream, and its stored values

    def asking(text):
        run = stage.start(text, conversationId=conversation)
        for payload in (large(text), f"{text} is never taken"):
            signal = {"json": {"payload": payload}, "headers": {"Idempotency-Key": secrets.token_hex()}}
            accepted(stage.api.post(f"/api/runs/{run['id']}/signals/payment", **signal))
        return stage.rest(run)

    run, neighbour = asking(marker), asking("other")
    stage.decide(run, output=large(f"{marker} answer")).raise_for_status()
    assert stage.rest(run)["status"] == "failed"
    retry = stage.rest(accepted(stage.api.post(f"/api/runs/{run['id']}/retry")))
    stage.cancel(retry)
    erase(stage, run).raise_for_status()
    assert (holders(stage, marker), tables_naming(stage, retry["id"])) == (set(), {"registry_auditentry"})

    stage.decide(neighbour, output="Yes").raise_for_status()
    stage.rest(neighbour)
    assert stage.calls("broken")[-1].input == {"sum": {"all": [large("other"), "other"]}, "check": "Yes"}


def test_a_hosted_agents_turns_go_with_its_conversation(stage, models, marker):
    route = manifests.manifest("ModelRoute", "route", None, {"providers": [models.add("bot", says(marker))]})
    stage.apply(route, manifests.agent("bot", model={"routeRef": "route"}))
    talk = Talk(stage, agent="bot")
    assert talk.say(marker)["output"] == marker
    assert "conversations_message" in holders(stage, marker)
    stage.api.delete(talk.path).raise_for_status()
    assert holders(stage, marker) == set()


def test_a_fork_that_races_an_erasure_of_its_source_is_not_made(stage, marker):
    run = stage.run([step("go")], marker)
    blocked = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with psycopg.connect(stage.platform.database_url) as obstacle, ThreadPoolExecutor() as threads:
        obstacle.execute("SELECT FROM runs_run WHERE id = %s FOR UPDATE", [run["id"]])
        erasure = threads.submit(erase, stage, run)
        eventually(lambda: stage.platform.sql(blocked))
        fork = threads.submit(stage.api.post, f"/api/runs/{run['id']}/fork", json={"fromStep": "go"})
        eventually(lambda: len(stage.platform.sql(blocked)) == 2)
        obstacle.rollback()
    assert (erasure.result().status_code, refusal(fork.result())) == (204, (404, "not_found"))
    assert holders(stage, marker) == set()


def test_a_spec_stays_while_another_run_has_it(stage, marker):
    spec = {"registryRef": "main", "description": marker, "steps": [step("go")]}
    first, second = (stage.rest(accepted(stage.post("/api/workflows/runs", spec=spec))) for _ in range(2))
    erase(stage, first).raise_for_status()
    assert holders(stage, marker) == {"workflows_pin"}
    erase(stage, second).raise_for_status()
    assert holders(stage, marker) == set()


def test_a_runs_messages_and_dead_letters_go_with_it(stage, marker):
    stage.apply(manifests.registry(guards={"maxDeliveries": 1}))
    stage.agent("receiver", failing(message=marker))
    stage.agent("sender", lambda call: web.Response(status=202))
    run = stage.start_agent("sender")
    headers = {"Authorization": stage.calls("sender", 1)[0].headers["Authorization"], "Idempotency-Key": marker}
    accepted(stage.api.post("/api/mesh/hops?target=receiver&mode=async", json=large(marker), headers=headers))
    eventually(lambda: "runs_deadletter" in holders(stage, marker))
    stage.cancel(run)
    erase(stage, run).raise_for_status()
    assert holders(stage, marker) == set()


def test_a_turn_goes_with_its_handoffs_and_a_conversation_with_all_its_turns(stage, marker):
    stage.agent("desk", lambda call: {"toolCalls": [{"id": "c", **hand_off("echo", summary=str(call.input)[:99])}]})
    form_team(stage, {"agentRef": "desk", "transferTo": ["echo"]}, [seat("echo")])
    talk, first, second = Talk(stage, team="crew", labels={"customer": marker}), f"{marker}-1", large(f"{marker}-2")
    answer = talk.say([large(first), second])
    later = talk.say(second)
    assert answer["handoffFromRunId"]

    erase(stage, answer).raise_for_status()
    assert holders(stage, first) == set()
    assert stage.get(later) == later
    talk.say("more")
    assert [each["content"] for each in stage.calls("echo")[-1].body["history"]] == [second, second]

    stage.agent("echo", hang)
    busy = talk.send(marker)
    assert refusal(stage.api.delete(talk.path)) == (409, "not_finished")
    stage.cancel(busy)
    assert stage.api.delete(talk.path).status_code == 204
    assert (holders(stage, marker), tables_naming(stage, talk.id)) == (set(), {"registry_auditentry"})
    assert audited(stage)[-1] == ("erase", f"Conversation/{talk.id}", '{"runs":3}')
    assert refusal(talk.post("Anyone?")) == (404, "not_found")


def test_a_later_turn_keeps_no_copy_of_an_erased_one_in_its_agents_state(stage, marker):
    def framework(call):
        calls = [{"id": "c", **delegate("echo")}]
        return {"output": "Done"} if "toolResults" in call.body else {"toolCalls": calls, "state": call.body}

    stage.agent("boss", framework)
    form_team(stage, "boss", ["echo"])
    talk = Talk(stage)
    first, later = talk.say(marker), talk.say("More")
    assert marker in str(stage.calls("boss")[-1].body["state"])
    erase(stage, first).raise_for_status()
    assert holders(stage, marker) == set()
    assert [each["name"] for each in stage.api.get(f"/api/runs/{later['id']}/turns").json()["results"]] == [
        "delegate_to"
    ]


def test_an_a2a_task_goes_with_its_run(stage, marker):
    stage.workflow([step("go")])
    message = {"messageId": marker, "contextId": marker, "role": "ROLE_USER", "parts": [{"text": marker}]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    reply = stage.api.post(f"/a2a/{stage.namespace}/workflows/flow", json=request, headers={"A2A-Version": "1.0"})
    assert "runs_servedtask" in holders(stage, marker)
    erase(stage, stage.rest(reply.json()["result"]["task"])).raise_for_status()
    assert holders(stage, marker) == set()


def test_the_manuals_recipe_forgets_one_customer(stage, sdk, marker):
    stage.agent("open", guests=True)
    stage.workflow([step("go")], guests=True)
    for name, text in (("ada", marker), ("ben", f"kept-{marker[::-1]}")):
        customer = stage.client(name, "guest")
        Talk(stage, customer, agent="open").say(text)
        run = stage.rest(stage.start(text, api=customer))
        stage.rest(accepted(stage.api.post(f"/api/runs/{run['id']}/fork", json={"fromStep": "go"})))
    exec(blocks("application.md", "python")[-1].replace("oidc:ada", f"ada-{stage.namespace}"), {"staff": sdk})
    assert (holders(stage, marker), len(list(sdk.runs(root=True)))) == (set(), 3)


def test_a_guest_erases_nothing(stage):
    stage.agent("open", guests=True)
    talk = Talk(stage, guest := stage.client("customer", "guest"), agent="open")
    run = talk.say("Hello")
    assert {erase(stage, run, guest).status_code, guest.delete(talk.path).status_code} == {403}


def test_only_its_owner_or_an_editor_erases_a_run_and_only_at_its_root(stage):
    ann, ben, viewer, editor = map(stage.client, ("ann", "ben", "vi", "ed"), ("runner", "runner", "viewer", "editor"))
    stage.workflow([step("go")])
    own, forked = (stage.rest(stage.start(api=ann)) for _ in range(2))
    stage.rest(accepted(editor.post(f"/api/runs/{forked['id']}/fork", json={"fromStep": "go"})))
    talk = Talk(stage, ann, agent="echo")

    for path in (f"/api/runs/{own['id']}", talk.path):
        assert [each.delete(path).status_code for each in (ben, viewer)] == [404, 403]
    assert refusal(erase(stage, stage.children(own)[0], ann)) == (409, "not_a_root")
    assert refusal(erase(stage, forked, ann)) == (403, "forbidden")
    assert [each.status_code for each in (erase(stage, own, ann), erase(stage, forked, editor))] == [204, 204]
    assert ann.delete(talk.path).status_code == 204
    assert stage.api.get("/api/runs", params={"namespace": stage.namespace}).json()["results"] == []
