from contextlib import closing

from apps.webhooks.sending import MAX_IN_FLIGHT_PER_RECEIVER
from tests.support import manifests
from tests.support.agents import hang
from tests.support.console import Visitor
from tests.support.stage import Stage, accepted, failing, step
from tests.support.waiting import eventually
from tests.support.webhooks import Receiver, new_secret

UNWANTED = "Its webhook has been removed, or does not ask for this event."


def subscribe(stage, *receivers):
    stage.apply(manifests.registry(webhooks=[each.webhook for each in receivers]))


def deliveries(stage, columns="status, error"):
    query = f"SELECT {columns} FROM webhooks_webhookdelivery WHERE namespace = %s ORDER BY id"
    return stage.platform.sql(query, [stage.namespace])


def age(stage, interval):
    """Make it as if so much time had passed for the namespace's deliveries."""
    stage.platform.sql(
        "UPDATE webhooks_webhookdelivery SET created_at = created_at - %(by)s::interval, "
        "due_at = due_at - %(by)s::interval WHERE namespace = %(namespace)s",
        {"by": interval, "namespace": stage.namespace},
    )


def without_input(run):
    return {key: value for key, value in run.items() if key != "input"}


def test_an_application_hears_of_a_question_at_any_depth_and_of_the_end_of_the_root(stage):
    app, ends = Receiver(stage), Receiver(stage, "ends", events=["run.finished"])
    subscribe(stage, app, ends)
    stage.workflow([step("pay", approval=True)], "inner")
    stage.workflow([{"name": "nest", "workflowRef": "inner"}])
    root = stage.start({"large": "é\0" * 5000}, labels={"order": "A-17"})

    [asked] = app.events(1)
    assert (asked["type"], asked["data"]["rootRunId"]) == ("run.requires_action", root["id"])
    assert (asked["data"]["parentRunId"], asked["data"]["labels"]) == (root["id"], {"order": "A-17"})
    assert asked["data"] == without_input(stage.get(asked["data"]))
    stage.decide(asked["data"], actionId=asked["data"]["requiresAction"]["id"]).raise_for_status()

    root = stage.rest(root)
    assert root["output"] == root["input"]
    finished = {"type": "run.finished", "timestamp": root["finishedAt"], "data": without_input(root)}
    eventually(lambda: deliveries(stage, "status, run") == [("delivered", None)] * 3)
    assert (app.events(), ends.events()) == ([asked, finished], [finished])


def test_every_way_to_end_is_told_to_the_runs_own_registry_alone(stage):
    subscribe(stage, app := Receiver(stage))
    stage.apply(manifests.registry("other"), manifests.agent("stranger", stage.agents.add("echo"), registry="other"))
    stage.agent("broken", failing())
    stage.agent("slow", hang)
    stage.rest(stage.start_agent("stranger"))
    failed = stage.rest(stage.start_agent("broken"))
    messages = f"/api/conversations/{stage.post('/api/conversations', agent='slow').json()['id']}/messages"
    answering, held = (accepted(stage.api.post(messages, json={"input": text})) for text in ("one", "two"))
    stage.cancel(held), stage.cancel(answering)

    told = {each["data"]["id"]: each["data"]["status"] for each in app.events(3)}
    assert told == {failed["id"]: "failed", held["id"]: "cancelled", answering["id"]: "cancelled"}
    assert len(deliveries(stage)) == 3


def test_a_failure_is_shown_and_tried_again_under_the_same_id_for_a_day(stage):
    flaky = Receiver(stage, "flaky", 503, {"Retry-After": "1800"})
    moved = Receiver(stage, "moved", 307, {"Location": flaky.webhook["url"]})
    subscribe(stage, flaky, moved)
    stage.rest(stage.start_agent("echo"))
    eventually(lambda: all(error for _, error in deliveries(stage)))
    assert (True,) in deliveries(stage, "due_at > now() + interval '20 minutes'")
    for role, is_shown in (("viewer", True), ("runner", False)):
        stage.client(role, role)
        with closing(Visitor(stage.platform, f"{role}-{stage.namespace}")) as visitor:
            page = visitor.read(f"agentregistries/{stage.namespace}/main/")
        assert ("1 pending Last error" in page and "answered with the HTTP status 503." in page) == is_shown

    assert f'webhook_oldest_seconds{{namespace="{stage.namespace}",registry="main"}}' in stage.api.get("/metrics").text

    flaky.status = 200
    age(stage, "23 hours")
    first, second = flaky.requests(2)
    assert (first.headers["webhook-id"], first.body["data"]) == (second.headers["webhook-id"], second.body["data"])
    moved.requests(2)
    eventually(lambda: sorted(deliveries(stage, "status")) == [("delivered",), ("pending",)])
    age(stage, "1 hour")
    eventually(lambda: ("abandoned", "The receiver answered with the HTTP status 307.") in deliveries(stage))
    assert len(flaky.requests()) == 2


def test_a_receiver_gets_no_more_of_an_event_that_it_no_longer_asks_for(stage):
    down = Receiver(stage, "down", 503)
    subscribe(stage, down)
    stage.start_agent("echo")
    down.requests(1)
    stage.apply(manifests.registry(webhooks=[{**down.webhook, "events": ["run.requires_action"]}]))
    eventually(lambda: deliveries(stage) == [("abandoned", UNWANTED)], timeout=60)


def test_a_receiver_that_never_answers_delays_no_run_and_no_other_receiver(stage):
    silent, app = Receiver(stage, "silent", None), Receiver(stage)
    subscribe(stage, silent, app)
    runs = [stage.start_agent("echo") for _ in range(3 * MAX_IN_FLIGHT_PER_RECEIVER)]
    assert {each["data"]["id"] for each in app.events(len(runs))} == {run["id"] for run in runs}
    assert sum(not call.finished for call in silent.requests()) <= MAX_IN_FLIGHT_PER_RECEIVER

    subscribe(stage, app)
    stage.agents.stop()
    eventually(lambda: deliveries(stage).count(("abandoned", UNWANTED)) == len(runs))


def test_nothing_is_sent_unsigned_and_a_secret_can_be_mended_or_rotated(stage):
    subscribe(stage, app := Receiver(stage))
    app.secret_file.unlink()
    stage.start_agent("echo")
    file = f"$CTXMESH_SECRETS_DIR/{stage.namespace}/app"
    eventually(lambda: deliveries(stage) == [("pending", f"The worker finds no secret in {file}.")])
    app.secret_file.write_text("whsec_a")
    eventually(lambda: deliveries(stage) == [("pending", f"The secret in {file} should be whsec_ followed by base64.")])
    assert stage.agents.calls("app") == []

    app.secret_file.write_text(f"{new_secret()} {app.secret}")
    age(stage, "1 minute")
    assert len(app.requests(1)[0].headers["webhook-signature"].split()) == 2


def test_a_delivery_outlasts_its_worker_and_redis_and_keeps_to_the_outbound_policy(new_platform, agents, namespace):
    stage = Stage(platform := new_platform(), agents, namespace)
    subscribe(stage, app := Receiver(stage, status=None))
    run = stage.start_agent("echo")
    app.requests(1)
    platform.workers[0].kill()
    platform.stop_redis()
    app.status = 200

    age(stage, "1 minute")
    strict = platform.start_worker(env={"CTXMESH_DENIED_NETWORKS": "127.0.0.0/8"}, wait=False)
    eventually(lambda: "is in the denied network 127.0.0.0/8" in str(deliveries(stage)))
    strict.kill()
    assert len(app.requests()) == 1

    age(stage, "1 minute")
    platform.start_worker(wait=False)
    first, second = app.requests(2)
    assert (second.headers["webhook-id"], second.body["data"]["id"]) == (first.headers["webhook-id"], run["id"])
    eventually(lambda: deliveries(stage, "status") == [("delivered",)])
