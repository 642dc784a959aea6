"""Against llama.cpp's `llama-server`. Opt in with CTXMESH_TEST_GGUF, the path of a small instruction-tuned model."""

import os
from contextlib import suppress

import httpx
import pytest

from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from tests.support.programs import program
from tests.support.stage import step
from tests.support.waiting import eventually

MODEL = os.environ.get("CTXMESH_TEST_GGUF")
pytestmark = pytest.mark.skipif(not MODEL, reason="set CTXMESH_TEST_GGUF to a model's file to run this")

TOPICS = ["billing", "delivery"]
SORTED = {
    "type": "object",
    "properties": {"topic": {"enum": TOPICS}, "urgent": {"type": "boolean"}},
    "required": ["topic", "urgent"],
    "additionalProperties": False,
}


@pytest.fixture
def llama(tmp_path):
    port = free_port()
    options = [
        "--model",
        MODEL,
        "--host",
        HOST,
        "--port",
        str(port),
        "--temp",
        "0",
        "--predict",
        "200",
        "--threads",
        "1",
    ]
    server = Process("llama-server", [program("llama-server"), "--jinja", *options], tmp_path / "llama.log")

    def has_loaded():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{HOST}:{port}/health", trust_env=False).is_success

    try:
        eventually(has_loaded, timeout=120)
        yield {"apiBase": f"http://{HOST}:{port}/v1", "model": "small"}
    finally:
        server.kill()


def test_a_real_model_as_a_node_gives_output_that_the_workflow_branches_on(stage, host, llama):
    host("sorter", providers=[llama])
    branches = [{"when": f"steps.sort.output.topic == '{each}'", "to": each} for each in TOPICS]
    desks = [step(each, input={"urgent": "steps.sort.output.urgent"}) for each in TOPICS]
    run = stage.run([step("sort", "sorter", outputSchema=SORTED, branches=branches), *desks], "I was billed twice.")
    assert run["status"] == "succeeded", run["error"]
    sort, desk = stage.children(run)
    assert (desk["step"], run["output"]) == (sort["output"]["topic"], {"urgent": sort["output"]["urgent"]})
    assert min(run["usage"].values()) > 0
