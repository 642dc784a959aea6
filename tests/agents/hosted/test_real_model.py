"""Against llama.cpp's `llama-server`. Opt in with CTXMESH_TEST_GGUF, the path of a small model that can call tools."""

import os
from contextlib import suppress

import httpx
import pytest
from mcp.server.mcpserver import MCPServer

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from tests.support.programs import program
from tests.support.stage import step
from tests.support.teams import Talk, form_team, seat
from tests.support.waiting import eventually

MODEL = os.environ.get("CTXMESH_TEST_GGUF")
pytestmark = [
    pytest.mark.skipif(not MODEL, reason="set CTXMESH_TEST_GGUF to a model's file to run this"),
    pytest.mark.timeout(900),
]
SETTINGS = {"temperature": 0, "maxTokens": 1000}

TOPICS = ["billing", "delivery"]
SORTED = {
    "type": "object",
    "properties": {"topic": {"enum": TOPICS}, "urgent": {"type": "boolean"}},
    "required": ["topic", "urgent"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "llama.log"
    options = ["--model", MODEL, "--host", HOST, "--port", str(port), "--ctx-size", "2048", "--parallel", "1"]
    server = Process("llama-server", [program("llama-server"), "--jinja", "--threads", "1", *options], log)

    def has_loaded():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{HOST}:{port}/health", trust_env=False).is_success

    try:
        eventually(has_loaded, timeout=120)
        yield {"apiBase": f"http://{HOST}:{port}/v1", "model": "small", "settings": SETTINGS}
    finally:
        server.kill()


def success(stage, run):
    """The run, once it has ended. On a processor alone, a model can take minutes."""
    eventually(lambda: stage.api.get(f"/api/runs/{run['id']}?wait=20").json()["finishedAt"], timeout=600)
    run = stage.get(run)
    assert run["status"] == "succeeded", run["error"]
    return run


def test_a_real_model_as_a_node_gives_output_that_the_workflow_branches_on(stage, host, llama):
    host("sorter", providers=[llama])
    branches = [{"when": f"steps.sort.output.topic == '{each}'", "to": each} for each in TOPICS]
    desks = [step(each, input={"urgent": "steps.sort.output.urgent"}) for each in TOPICS]
    stage.workflow([step("sort", "sorter", outputSchema=SORTED, branches=branches), *desks])
    run = success(stage, stage.start("I was billed twice."))
    sort, desk = stage.children(run)
    assert (desk["step"], run["output"]) == (sort["output"]["topic"], {"urgent": sort["output"]["urgent"]})
    assert min(run["usage"]["inputTokens"], run["usage"]["outputTokens"]) > 0


def test_a_real_model_calls_a_real_mcp_tool_and_answers_with_its_result(stage, host, llama):
    server, tracked = MCPServer("parcels", log_level="CRITICAL"), []

    @server.tool()
    def track_parcel(number: int) -> str:
        """Find out where a parcel is."""
        tracked.append(number)
        return f"Parcel {number} is in Rotterdam."

    with served(server.streamable_http_app()) as url:
        host("clerk", providers=[llama], servers=[{"name": "parcels", "url": f"{url}/mcp"}])
        run = success(stage, stage.start_agent("clerk", "Where is parcel 4711?"))
    assert tracked == [4711]
    assert "Rotterdam" in run["output"]


def test_a_real_model_delegates_and_answers_with_what_it_is_told(stage, host, llama):
    stage.agent("tracker", lambda call: {"output": "The parcel is in Rotterdam."})
    host("boss", providers=[llama])
    form_team(stage, "boss", [seat("tracker", description="Knows where every parcel is")])
    run = success(stage, stage.start_agent("boss", "Ask the tracker where parcel 4711 is."))
    assert [each["agent"] for each in stage.children(run)] == ["tracker"]
    assert "Rotterdam" in run["output"]


def test_a_conversation_outlives_a_message_that_overflows_a_real_context(stage, host, llama):
    host("bot", providers=[llama])
    talk = Talk(stage, agent="bot")
    assert talk.say("word " * 5000)["status"] == "failed"
    success(stage, talk.send("Say hello."))
    assert [each["messages"] for each in talk.events("history_trimmed")] == [1]
