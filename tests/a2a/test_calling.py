"""Our runs call the SDK's own server."""

import asyncio
import threading

import pytest
from a2a.helpers import new_data_part, new_text_message
from a2a.types import APIKeySecurityScheme, Part, SecurityScheme
from starlette.responses import Response

from tests.support.manifests import agent, registry, workflow
from tests.support.waiting import eventually


async def echo(context, task):
    await task.add_artifact(list(context.message.parts))
    await task.complete()


def until(released):
    async def script(context, task):
        await task.start_work()
        while not released.is_set():
            await asyncio.sleep(0.02)
        await echo(context, task)

    return script


def says(task, text):
    return task.new_agent_message([Part(text=text)])


@pytest.fixture
def member(platform, namespace):
    def add(server, **spec):
        platform.apply(registry(), agent("remote", server.url, protocol="a2a", **spec), namespace=namespace)
        return server

    return add


def outcome(sdk, input="hi"):
    return sdk.wait(sdk.start_agent("remote", input).id, timeout=60)


def remote_tasks(platform, run):
    return platform.sql("SELECT state FROM runs_remotetask WHERE run_id = %s", [run.id])


@pytest.mark.parametrize(("binding", "version"), [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")])
def test_a_workflow_calls_the_sdks_server(platform, sdk, namespace, member, a2a_server, binding, version):
    server = member(a2a_server(echo, binding, version))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    steps = [
        {"name": "first", "agentRef": "remote", "outputSchema": schema, "next": "half"},
        {"name": "half", "agentRef": "remote", "input": {"n": "steps.first.output.n / 2"}},
    ]
    platform.apply(workflow("flow", steps), namespace=namespace)
    run = sdk.wait(sdk.start_workflow("flow", {"n": 7}).id)

    assert repr(run.result()) == "{'n': 3}"
    assert server.headers[0]["traceparent"].split("-")[1] == run.trace_id
    assert server.received[0].context_id != server.received[1].context_id


def test_a_task_under_way_stays_with_its_server_when_the_endpoint_is_edited(sdk, member, a2a_server):
    old = member(a2a_server(until(released := threading.Event())))
    run = sdk.start_agent("remote", "hi")
    eventually(lambda: len(old.headers) > 1, timeout=60)  # it has been polled
    new = member(a2a_server(echo))
    polls = len(old.headers)
    eventually(lambda: len(old.headers) > polls + 1 or new.headers)
    released.set()
    assert (sdk.wait(run.id).output, new.headers) == ("hi", [])


def test_metadata_that_protobuf_would_change_goes_as_json_text(sdk, member, a2a_server):
    server = member(a2a_server(echo), runtime={"outputSchema": {"maximum": 2**63 - 1}})
    assert outcome(sdk, 1).result() == 1
    assert server.received[0].metadata["ctxmesh"]["outputSchema"] == '{"maximum":9223372036854775807}'


def test_an_agent_that_takes_only_text_gets_json_as_text_and_its_text_is_read_by_the_schema(sdk, member, a2a_server):
    async def chat(context, task):
        await task.event_queue.enqueue_event(new_text_message(f'{{"heard": {context.get_user_input()}}}'))

    chat.makes_no_task = True
    server = member(a2a_server(chat, modes=["text/plain"]))
    assert outcome(sdk, [1]).result() == '{"heard": [1]}'
    member(server, runtime={"outputSchema": {"type": "object"}})
    assert outcome(sdk, [1]).result() == {"heard": [1]}


def test_an_artifact_that_was_streamed_in_chunks_is_one_text(sdk, member, a2a_server):
    async def write(context, task):
        for index, chunk in enumerate(["Hel", "lo"]):
            await task.add_artifact([Part(text=chunk)], "text", append=index > 0)
        await task.add_artifact([new_data_part({"n": 1})])
        await task.complete()

    member(a2a_server(write))
    assert outcome(sdk).result() == ["Hello", {"n": 1}]


def test_a_long_task_holds_no_slot_and_is_sent_once_though_its_worker_dies(new_platform, a2a_server, agents):
    platform, released = new_platform(concurrency=1, env={"CTXMESH_LEASE_SECONDS": "3"}), threading.Event()
    server = a2a_server(until(released))
    platform.apply(registry(), agent("remote", server.url, protocol="a2a"), agent("quick", agents.add("quick")))

    def start(name):
        return platform.api.post("/api/runs", json={"agent": name, "input": "hi"}).json()["id"]

    def rested(run_id):
        return platform.api.get(f"/api/runs/{run_id}?wait=60").json()

    long = start("remote")
    eventually(lambda: platform.sql("SELECT 1 FROM runs_remotetask"))
    assert rested(start("quick"))["status"] == "succeeded"
    platform.workers[0].kill()
    released.set()
    platform.start_worker()

    assert rested(long)["output"] == "hi"
    assert len(server.received) == 1
    eventually(lambda: not platform.sql("SELECT 1 FROM runs_remotetask"))
    assert server.cancelled == []


def test_cancelling_our_run_cancels_the_task_also_if_the_server_fails_at_first(platform, sdk, member, a2a_server):
    server, refused = member(a2a_server(until(threading.Event()))), []

    async def fail_the_first_cancel(request):
        if request.headers["Idempotency-Key"].endswith(":cancel") and not refused:
            refused.append(request)
            return 502
        return None

    server.intercept = fail_the_first_cancel
    run = sdk.start_agent("remote", "hi")
    eventually(lambda: remote_tasks(platform, run))
    sdk.cancel(run.id)

    assert eventually(lambda: server.cancelled) == [server.received[0].task_id]
    assert refused
    eventually(lambda: not remote_tasks(platform, run))


def test_a_cancel_that_comes_before_the_server_has_named_its_task_still_reaches_it(sdk, member, a2a_server):
    server, cancelled = member(a2a_server(until(threading.Event()))), threading.Event()

    async def hold(request):
        await asyncio.to_thread(cancelled.wait, 60)

    server.intercept = hold
    run = sdk.start_agent("remote", "hi")
    eventually(lambda: server.headers)
    sdk.cancel(run.id)
    cancelled.set()

    assert eventually(lambda: server.cancelled) == [server.received[0].task_id]


def test_a_task_that_outlasts_the_timeout_expires_and_is_cancelled(sdk, member, a2a_server):
    server = member(a2a_server(echo))
    outcome(sdk)  # the worker has now loaded the SDK, which is not to count against the timeout
    server.script = until(threading.Event())
    member(server, timeoutSeconds=2)

    assert outcome(sdk).error.type == "timeout"
    eventually(lambda: server.cancelled)


def test_an_overloaded_server_is_asked_again_and_polling_outlasts_an_outage(sdk, member, a2a_server):
    released = threading.Event()
    server, statuses = member(a2a_server(until(released))), [429, 502, None, 500, 503]

    async def flaky(request):
        if not statuses:
            released.set()
        return statuses.pop(0) if statuses else None

    server.intercept = flaky
    assert outcome(sdk).result() == "hi"
    assert len(server.received) == 1


def test_a_task_that_waits_for_authorization_says_for_what_until_it_times_out(sdk, member, a2a_server):
    server = member(a2a_server(echo))
    outcome(sdk)  # the worker has now loaded the SDK, which is not to count against the timeout
    server.script = lambda context, task: task.requires_auth(says(task, "Sign in to the CRM."))
    member(server, timeoutSeconds=2)
    error = outcome(sdk).error
    assert (error.type, "Sign in to the CRM." in error.message) == ("timeout", True)


def test_a_failed_task_fails_the_run_with_its_reason(sdk, member, a2a_server):
    member(a2a_server(lambda context, task: task.reject(says(task, "Not on Sundays."))))
    error = outcome(sdk).error
    assert (error.type, error.message) == ("agent_error", "The task of remote ended as rejected: Not on Sundays.")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (401, "refused its credential"),
        (404, "HTTP status 404"),
        (Response(b"<html>"), "JSON"),
        (Response(b'{"result": {}}'), "not valid A2A"),
        (Response(b'{"result": {"task": {}}}'), "neither a message nor a task with an id"),
        (Response(b'{"result": {"message": {"parts": [{"data": NaN}]}}}'), "not valid A2A"),
        (Response(b" " * 5_000_000), "limit of 4 MiB"),
    ],
)
def test_a_bad_reply_is_an_agent_error_that_says_what_was_wrong(sdk, member, a2a_server, answer, words):
    member(a2a_server(echo)).intercept = lambda request: asyncio.sleep(0, answer)
    error = outcome(sdk).error
    assert error.type == "agent_error"
    assert words in error.message


def test_an_endpoint_with_no_card_says_so(sdk, member, agents):
    member(agents)
    assert "has no valid agent card at its endpoint (HTTP 404)" in outcome(sdk).error.message


async def ask_then_answer(context, task):
    if context.current_task:
        await task.add_artifact([Part(text=f"100 {context.get_user_input()}")])
        await task.complete()
    else:
        await task.requires_input(says(task, "Which currency?"))


def test_in_a_conversation_a_question_goes_to_the_user_and_the_answer_to_its_task(
    platform, sdk, namespace, member, a2a_server
):
    server = member(a2a_server(ask_then_answer))
    conversation = platform.api.post("/api/conversations", json={"namespace": namespace, "agent": "remote"}).json()

    def say(text):
        run = platform.api.post(f"/api/conversations/{conversation['id']}/messages", json={"input": text}).json()
        return sdk.wait(run["id"], timeout=60).result()

    assert [say(text) for text in ("Convert", "EUR", "Again")] == ["Which currency?", "100 EUR", "Which currency?"]
    first, second, third = server.received
    assert first.task_id == second.task_id != third.task_id
    assert first.context_id == third.context_id
    assert server.cancelled == []


def test_elsewhere_a_question_fails_the_run_and_its_task_is_cancelled(sdk, member, a2a_server):
    server = member(a2a_server(ask_then_answer))
    assert outcome(sdk).error.message.endswith("takes a conversation or its runtime.ask: Which currency?")
    eventually(lambda: server.cancelled)


def test_with_runtime_ask_a_question_waits_for_a_person_and_the_answer_goes_to_its_task(sdk, member, a2a_server):
    server = member(a2a_server(ask_then_answer), runtime={"ask": {}})
    answered, denied = outcome(sdk), outcome(sdk)
    assert (answered.requires_action.kind, answered.requires_action.prompt) == ("input", "Which currency?")
    sdk.resume(answered.id, "approve", output="EUR")
    sdk.resume(denied.id, "deny")
    assert sdk.wait(answered.id).result() == "100 EUR"
    assert sdk.wait(denied.id).error.type == "cancelled"
    first, second, third = server.received
    assert first.task_id == third.task_id
    assert eventually(lambda: server.cancelled) == [second.task_id]


def test_a_secret_goes_where_the_card_says_and_into_no_error(platform, sdk, namespace, member, a2a_server):
    key = {"key": SecurityScheme(api_key_security_scheme=APIKeySecurityScheme(location="header", name="X-Key"))}
    server = member(
        a2a_server(lambda _, task: task.failed(says(task, "s3cret is spent")), schemes=key), secretRef="key"
    )
    assert f"in $CTXMESH_SECRETS_DIR/{namespace}/key" in outcome(sdk).error.message

    (platform.secrets_dir / namespace).mkdir()
    (platform.secrets_dir / namespace / "key").write_text("s3cret\n")
    assert outcome(sdk).error.message.endswith("failed: … is spent")
    assert (server.headers[0]["X-Key"], server.headers[0].get("Authorization")) == ("s3cret", None)


def test_one_platforms_workflow_is_a_member_of_another_registry(platform, sdk, namespace, agents):
    other = f"{namespace}-far"
    steps = [{"name": "only", "agentRef": "quick"}]
    platform.apply(registry(), agent("quick", agents.add("quick")), workflow("flow", steps), namespace=other)
    (platform.secrets_dir / namespace).mkdir()
    (platform.secrets_dir / namespace / "far").write_text(platform.token(other, other, "runner"))
    endpoint = f"{platform.url}/a2a/{other}/workflows/flow"
    platform.apply(registry(), agent("remote", endpoint, protocol="a2a", secretRef="far"), namespace=namespace)

    awkward = {"id": 2**60 + 1, "text": "\0\ud800"}
    run = outcome(sdk, awkward)
    assert run.result() == awkward
    assert run.trace_id in agents.calls("quick")[0].headers["traceparent"]
