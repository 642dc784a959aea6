"""Signals over HTTP, and waits on real timers."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.stage import Stage, accepted, fan, refusal, step
from tests.support.steps import ask, parallel, signal, value, wait
from tests.support.waiting import eventually

CENTS = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


def send(stage, run, payload=None, name="go", key=None, api=None):
    headers = {"Idempotency-Key": key} if key else None
    return (api or stage.api).post(f"/api/runs/{run['id']}/signals/{name}", json={"payload": payload}, headers=headers)


def test_signals_that_race_the_steps_are_each_used_once(stage):
    stage.workflow([fan(parallelism=4), signal("body")])
    run = stage.start({"items": [*range(12)]})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: accepted(send(stage, run, n)), range(12)))
    assert sorted(stage.rest(run)["output"]) == [*range(12)]


def test_a_repeated_key_sends_nothing_more_even_once_the_run_has_ended(stage):
    stage.workflow([signal("a", next="b"), signal("b")], output="[steps.a.output, steps.b.output]")
    run = stage.start()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: accepted(send(stage, run, "first", key="k")), range(3)))
    assert refusal(send(stage, run, "other", key="k")) == (409, "idempotency_conflict")
    accepted(send(stage, run, "second", key="l"))
    assert stage.rest(run)["output"] == ["first", "second"]
    accepted(send(stage, run, "second", key="l"))
    assert refusal(send(stage, run, "third")) == (409, "run_finished")


def test_a_bad_signal_is_refused_with_its_cause_and_does_not_use_up_its_key(stage):
    costly = {**CENTS, "patternProperties": {"^x-": {}}}  # it is checked outside the transaction
    stage.workflow([signal("paid", outputSchema=costly)])
    run = stage.start()
    [fault] = send(stage, run, {"cents": "1"}, key="k").json()["error"]["details"]
    assert fault["path"] == "payload.cents"
    assert refusal(send(stage, run, name="nope")) == (422, "unknown_signal")
    assert refusal(send(stage, run, api=stage.client("ron", "runner")))[0] == 404
    assert refusal(send(stage, run, api=stage.client("vic", "viewer")))[0] == 403
    accepted(send(stage, run, {"cents": 1, "x-odd": "\0" + "x" * 9000}, key="k"))
    assert stage.rest(run)["output"] == {"cents": 1, "x-odd": "\0" + "x" * 9000}


def test_the_command_sends_a_signal(stage):
    stage.workflow([signal("paid", outputSchema=CENTS)])
    run = stage.start()
    stage.platform.cli("signal", run["id"], "go", "--payload", '{"cents": 5}')
    assert stage.rest(run)["output"] == {"cents": 5}
    assert stage.platform.sql("SELECT action FROM registry_auditentry WHERE target = %s", [f"Run/{run['id']}"]) == [
        ("signal",)
    ]


def test_erasing_one_run_of_a_conversation_leaves_the_values_of_another(stage):
    talk = stage.post("/api/conversations", agent="echo").json()["id"]
    steps = [value("v", "input", next="a"), signal("a", next="b"), signal("b", "later")]
    stage.workflow(steps, output="[steps.v.output, steps.b.output]")
    kept, erased = (stage.start(text, conversationId=talk) for text in ("kept " * 2000, "erased"))
    accepted(send(stage, kept, "early", "later"))
    eventually(
        lambda: all(stage.get(each)["status"] == "waiting" and stage.events(each, "step") for each in (kept, erased))
    )
    stage.cancel(erased)
    assert stage.api.delete(f"/api/runs/{erased['id']}").status_code == 204
    parts = [text for (text,) in stage.platform.sql("SELECT text FROM runs_payloadpart WHERE stream_id = %s", [talk])]
    assert ('"early"' in parts, '"erased"' in parts, len(parts)) == (True, False, 3)


def test_waits_timeouts_and_kept_signals_survive_the_loss_of_redis_with_no_sweeper(new_platform, agents):
    stage = Stage(new_platform(env={"CTXMESH_SWEEP_SECONDS": "0"}), agents, "default")
    late = {"timeoutSeconds": 2, "catch": [{"errors": ["timeout"], "next": "late"}]}
    branches = [
        wait("pause", {"seconds": 2}, next="paid"),
        signal("paid"),
        ask("edit", **late),
        value("late", "error.type"),
    ]
    stage.workflow(
        [
            parallel("pause", "edit", "a"),
            *branches,
            step("a", approval={"timeoutSeconds": 2}, onError="z"),
            value("z", 0),
        ]
    )
    run = stage.start()
    accepted(send(stage, run, "cash"))
    eventually(lambda: sum(bool(each["startedAt"]) for each in stage.children(run)) == 3)
    stage.platform.redis.flushall()
    assert stage.rest(run)["output"] == {"pause": "cash", "edit": "timeout", "a": 0}
