"""The SDK's own client calls our workflows and teams."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import psutil
import pytest
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.helpers import get_data_parts, new_data_part
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError

from tests.support.agents import echo, hang
from tests.support.manifests import agent, registry, team, workflow
from tests.support.platform import ROOT
from tests.support.teams import asks
from tests.support.waiting import eventually

WORKING, COMPLETED = TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_COMPLETED
INPUT_REQUIRED = TaskState.TASK_STATE_INPUT_REQUIRED


class Peer:
    """The SDK's client, made anew from the card for each call."""

    def __init__(self, url, token):
        self.url, self.headers = url, {"Authorization": f"Bearer {token}"}

    def using(self, action, version="1.0", **config):
        async def run():
            async with httpx.AsyncClient(headers=self.headers, timeout=60, trust_env=False) as http:
                card = await A2ACardResolver(http, self.url).get_agent_card()
                [wanted] = [each for each in card.supported_interfaces if each.protocol_version == version]
                del card.supported_interfaces[:]
                card.supported_interfaces.append(wanted)
                result = action(await create_client(card, ClientConfig(httpx_client=http, **config)))
                return await result if asyncio.iscoroutine(result) else [each async for each in result]

        return asyncio.run(run())

    def send(self, value, wait=True, version="1.0", **fields):
        sent = request(value, **fields)
        [reply] = self.using(lambda client: client.send_message(sent), version, streaming=False, polling=not wait)
        return reply.task

    def get(self, task_id):
        return self.using(lambda client: client.get_task(GetTaskRequest(id=task_id)))

    def cancel(self, task_id):
        return self.using(lambda client: client.cancel_task(CancelTaskRequest(id=task_id)))

    def list(self, **filters):
        return self.using(lambda client: client.list_tasks(ListTasksRequest(**filters)))

    def post(self, content):
        headers = {**self.headers, "A2A-Version": "1.0"}
        return httpx.post(self.url, content=content, headers=headers, timeout=60, trust_env=False)


def request(value, **fields):
    part = Part(text=value) if isinstance(value, str) else new_data_part(value)
    return SendMessageRequest(
        message=Message(role=Role.ROLE_USER, parts=[part], **{"message_id": str(uuid4())} | fields)
    )


def rpc(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def message(*parts, **fields):
    body = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts or [{"data": {"n": 1}}], **fields}
    return rpc("SendMessage", message=body)


def output(task):
    assert task.status.state == COMPLETED, task
    [part] = task.artifacts[0].parts
    return part.text or get_data_parts([part])[0]


@pytest.fixture
def peer(platform, namespace):
    def make(path="workflows/flow", user="runner", role="runner"):
        return Peer(f"{platform.url}/a2a/{namespace}/{path}", platform.token(f"{namespace}-{user}", namespace, role))

    return make


@pytest.fixture
def flow(platform, namespace, agents, peer):
    def make(handler=echo, **step):
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        steps = [{"name": "only", "agentRef": "work", **step}]
        manifest = workflow("flow", steps, inputSchema=schema, description="Counts things.")
        platform.apply(registry(), agent("work", agents.add("work", handler)), manifest, namespace=namespace)
        return peer()

    return make


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_sdks_client_calls_a_workflow(flow, sdk, agents, namespace, version):
    client = flow()
    task = client.send({"n": 7}, version=version)

    assert output(task) == {"n": 7}
    assert repr(agents.calls("work")[0].input) == "{'n': 7}"
    assert sdk.run(task.id).user == f"{namespace}-runner"
    assert output(client.get(task.id)) == output(client.send('{"n": 7}', version=version))


def test_the_card_describes_the_workflow_and_its_input(flow):
    client = flow()
    card = httpx.get(f"{client.url}/.well-known/agent-card.json", headers=client.headers, trust_env=False).json()
    assert (card["name"], card["description"], card["url"]) == ("flow", "Counts things.", client.url)
    assert '"required":["n"]' in card["skills"][0]["description"]


def test_a_card_is_sent_again_only_when_it_has_changed_and_only_to_a_token(flow, platform, namespace):
    client = flow()
    url = f"{client.url}/.well-known/agent-card.json"

    def fetch(etag, headers=client.headers):
        return httpx.get(url, headers={**headers, "If-None-Match": etag}, trust_env=False)

    first = fetch('"other"')
    etag = first.headers["ETag"]
    assert (first.status_code, first.headers["Cache-Control"]) == (200, "private, max-age=60")
    for held in (etag, f'"other", W/{etag}', "*"):
        again = fetch(held)
        assert (again.status_code, again.content, again.headers["ETag"]) == (304, b"", etag)
    assert fetch(etag, headers={}).status_code == 401
    stored = platform.api.get(f"/api/namespaces/{namespace}/workflows/flow").json()
    platform.apply({**stored, "spec": {**stored["spec"], "description": "Counts again."}})
    assert fetch(etag).json()["description"] == "Counts again."


def test_a_stream_gives_the_task_then_its_output_then_its_end(flow):
    released = threading.Event()

    async def read(client):
        events = []
        async for event in client.send_message(request({"n": 1})):
            events.append(event)
            released.set()
        return events

    first, artifact, last = flow(lambda call: released.wait(60) and echo(call)).using(read)
    assert first.task.status.state == WORKING
    assert get_data_parts(artifact.artifact_update.artifact.parts) == [{"n": 1}]
    assert last.status_update.status.state == COMPLETED


def test_cancelling_a_task_cancels_its_run(flow, agents):
    client = flow(hang)
    task = client.send({"n": 1}, wait=False)
    [call] = eventually(lambda: agents.calls("work"))

    assert client.cancel(task.id).status.state == TaskState.TASK_STATE_CANCELED
    eventually(lambda: call.aborted)
    agents.add("work")
    with pytest.raises(TaskNotCancelableError):
        client.cancel(client.send({"n": 2}).id)


def test_a_failed_run_is_a_failed_task_that_says_why(flow):
    task = flow(lambda call: {"error": {"type": "tool_error", "message": "No ink \ud800"}}).send({"n": 1})
    assert (task.status.state, task.metadata["errorType"]) == (TaskState.TASK_STATE_FAILED, "tool_error")
    assert "No ink" in task.status.message.parts[0].text


def test_an_approval_is_a_persons_and_a_subscriber_sees_what_follows(flow, sdk):
    client = flow(approval=True)
    task = client.send({"n": 1})
    assert task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED
    with pytest.raises(UnsupportedOperationError):
        client.send("approve", task_id=task.id)

    async def watch(a2a):
        async for event in a2a.subscribe(SubscribeToTaskRequest(id=task.id)):
            if event.HasField("task"):
                sdk.resume(task.id, "approve")
        return event

    assert client.using(watch).status_update.status.state == COMPLETED


def test_a_question_at_any_depth_is_input_required_and_a_message_answers_it_once(flow, platform, namespace, agents):
    client = flow()
    number = {"type": "integer", "minimum": 1}
    questions = [{"name": "ask_person", "arguments": {"question": text, "schema": number}} for text in ("N?", "M?")]
    asking = agent("work", agents.add("asking", asks(questions)), runtime={"ask": {"by": "owner"}})
    platform.apply(asking, namespace=namespace)
    task = client.send({"n": 1})
    assert (task.status.state, task.status.message.parts[0].text) == (INPUT_REQUIRED, "N?")
    assert task.status.message.metadata["ctxmesh"]["schema"]["type"] == "integer"
    assert [client.list(status=state).total_size for state in (INPUT_REQUIRED, WORKING)] == [1, 0]
    with pytest.raises(InvalidParamsError, match="does not fit"):
        client.send("none", task_id=task.id)
    for _ in range(2):
        assert client.send("3", task_id=task.id, message_id="m").status.message.parts[0].text == "M?"
    assert [each["content"] for each in output(client.send(4, task_id=task.id))] == [3, 4]
    keys = "SELECT r.id = root_id FROM runs_idempotencykey JOIN runs_run r ON r.id = run_id WHERE root_id = %s"
    assert platform.sql(keys, [task.id]) == [(True,)] * 3  # retention finds a key by its root


def test_a_question_for_an_editor_is_not_put_to_a_runner(flow, platform, namespace, agents):
    client = flow()
    question = {"name": "ask_person", "arguments": {"question": "Is it fraud?"}}
    platform.apply(agent("work", agents.add("asking", asks(question)), runtime={"ask": {}}), namespace=namespace)
    task = client.send({"n": 1}, wait=False)
    eventually(lambda: platform.sql("SELECT 1 FROM runs_run WHERE root_id = %s AND action IS NOT NULL", [task.id]))
    assert client.get(task.id).status.state == WORKING
    with pytest.raises(UnsupportedOperationError):
        client.send("no", task_id=task.id)


def test_a_message_that_comes_again_starts_nothing(flow, agents):
    client = flow()
    assert client.send({"n": 1}, message_id="m").id == client.send({"n": 1}, message_id="m").id
    assert len(agents.calls("work")) == 1
    with pytest.raises(InvalidParamsError):
        client.send({"n": 2}, message_id="m")


def test_a_teams_context_is_a_conversation_and_its_task_follows_a_handoff(platform, namespace, agents, peer):
    transfer = {"toolCalls": [{"id": "c", "name": "handoff_to", "arguments": {"target_agent": "billing"}}]}
    platform.apply(
        registry(),
        agent("triage", agents.add("triage", lambda call: transfer)),
        agent("billing", agents.add("billing", lambda call: {"output": f"after {len(call.body.get('history', []))}"})),
        team("desk", {"agentRef": "triage", "transferTo": ["billing"]}, ["billing"]),
        namespace=namespace,
    )
    client, stranger = peer("teams/desk"), peer("teams/desk", user="stranger")
    first = client.send("hello")

    assert output(first) == "after 0"
    assert output(client.send("more", context_id=first.context_id)) == "after 2"
    assert len(agents.calls("triage")) == 1
    assert output(stranger.send("mine", context_id=first.context_id)) == "after 0"
    assert client.list(status=COMPLETED).total_size == 2


def test_tasks_are_listed_in_pages_latest_first(flow):
    client = flow()
    ids = [client.send({"n": n}, context_id=f"context-{n % 2}").id for n in range(3)]

    first = client.list(page_size=2)
    rest = client.list(page_size=2, page_token=first.next_page_token, include_artifacts=True)
    assert [task.id for task in (*first.tasks, *rest.tasks)] == ids[::-1]
    assert (first.total_size, rest.next_page_token) == (3, "")
    assert (len(first.tasks[0].artifacts), output(rest.tasks[0])) == (0, {"n": 0})
    assert [task.id for task in client.list(context_id="context-1").tasks] == [ids[1]]
    assert client.list(status=WORKING).total_size == 0


def test_tokens_and_roles_hold_as_in_the_rest_api(platform, namespace, flow, peer):
    owner = flow(hang)
    task = owner.send({"n": 1}, wait=False)
    runner, viewer = peer(user="other"), peer(user="viewer", role="viewer")
    outsider = Peer(owner.url, platform.token(f"{namespace}-outsider", "elsewhere", "editor"))

    for action in (runner.get, runner.cancel):
        with pytest.raises(TaskNotFoundError):
            action(task.id)
    assert (runner.list().total_size, viewer.list().total_size) == (0, 1)
    assert viewer.post(message()).status_code == viewer.post(rpc("CancelTask", id=task.id)).status_code == 403
    for client, status in ((outsider, 404), (Peer(owner.url, "wrong"), 401), (peer("workflows/none"), 404)):
        card = httpx.get(f"{client.url}/.well-known/agent-card.json", headers=client.headers, trust_env=False)
        assert card.status_code == client.post(message()).status_code == status
    assert viewer.get(task.id).status.state == WORKING
    owner.cancel(task.id)


def test_bad_requests_get_the_protocols_errors_and_start_no_run(flow, sdk):
    client = flow()
    cases = [
        ("{", -32700),
        ("[" * 5000, -32700),
        ('{"jsonrpc": "2.0", "id": "\\ud800", "method": "GetTask"}', -32700),
        (message({"data": {"n": float("nan")}}), -32700),
        ("[]", -32600),
        (message({"data": [0] * 300_000}), -32600),
        (rpc("Dance"), -32601),
        (rpc("SendMessage"), -32602),
        (message({"data": {"n": "seven"}}), -32602),
        (message({"data": {"n": 10**400}}), -32602),
        (message(contextId="a\0b"), -32602),
        (rpc("ListTasks", pageToken="forged"), -32602),
        (rpc("ListTasks", pageSize=1000), -32602),
        (rpc("GetTask", id="\0"), -32001),
        (rpc("SubscribeToTask", id=str(uuid4())), -32001),
        (rpc("ListTaskPushNotificationConfigs", taskId="t"), -32003),
    ]
    for body, code in cases:
        assert f'"code":{code}' in client.post(body).text, body[:200]
    assert client.post(" " * 5_000_000).status_code == 413
    assert list(sdk.runs()) == []


def test_clients_that_wait_hold_no_thread_or_connection(platform, flow, agents):
    released, waiting = threading.Event(), 60
    client, server = flow(lambda call: released.wait(90) and echo(call)), psutil.Process(platform.server.pid)
    with ThreadPoolExecutor(waiting) as threads:
        answers = [threads.submit(client.post, message()) for _ in range(waiting)]
        try:
            eventually(lambda: len(agents.calls("work")) == waiting, timeout=60)
            assert server.num_threads() < waiting
            assert client.list(status=WORKING).total_size == waiting
        finally:
            released.set()
    assert {each.result().json()["result"]["task"]["status"]["state"] for each in answers} == {"TASK_STATE_COMPLETED"}


def test_the_manuals_client_prints_the_output(platform, namespace, agents):
    steps = [{"name": "only", "agentRef": "work"}]
    platform.apply(registry(), agent("work", agents.add("work")), workflow("refund", steps), namespace=namespace)
    [program] = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/a2a.md").read_text())
    command = [sys.executable, "-c", program.replace("/shop/", f"/{namespace}/")]
    assert subprocess.check_output(command, env=platform.env | {"no_proxy": "*"}, text=True) == "[{'order': 'A-17'}]\n"


def test_starting_up_loads_neither_the_a2a_sdk_nor_the_tracer():
    program = "import sys, ctxmesh_project.asgi, ctxmesh_project.urls, apps.runs.tasks"
    loaded = subprocess.check_output([sys.executable, "-c", f"{program}; print(*sys.modules)"], text=True).split()
    assert "apps.a2a.client.releasing" in loaded
    assert {"a2a", "opentelemetry.sdk.trace"}.isdisjoint(loaded)


def test_a_stream_ends_when_its_token_is_revoked(platform, flow):
    client = flow(approval=True)
    task = client.send({"n": 1})
    headers = {**client.headers, "A2A-Version": "1.0"}
    subscribe = rpc("SubscribeToTask", id=task.id)
    with httpx.stream("POST", client.url, content=subscribe, headers=headers, timeout=60, trust_env=False) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert next(events)["result"]["task"]["id"] == task.id
        token = client.headers["Authorization"].removeprefix("Bearer ")
        assert platform.cli("token", "revoke", token).returncode == 0
        [last] = events
    assert "revoked" in last["error"]["message"]
