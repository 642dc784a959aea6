"""The examples in the tutorial and the pages on agents, commands and the client do what the pages say."""

import json
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from apps.devtools.stack.asgi import served
from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from ctxmesh.kit import Agent, application
from tests.support.manifests import agent, registry, team
from tests.support.manual import blocks, listens, replay
from tests.support.platform import ROOT, cli


@pytest.fixture
def checkout(tmp_path):
    """A copy of the examples, with the tutorial's agents served on a free port."""
    port = free_port()
    reviews = shutil.copytree(ROOT / "examples/reviews", tmp_path / "examples/reviews")
    for file in reviews.glob("agents.*"):
        file.write_text(file.read_text().replace("9000", str(port)))
    process = Process("The agents", [sys.executable, reviews / "agents.py"], tmp_path / "agents.log")
    process.wait_until(lambda: "refunder" in process.output() and listens(port))
    yield tmp_path
    process.kill()


def test_the_tutorial_and_the_pages_that_go_on_from_it(checkout, platform, namespace):
    assert blocks("tutorial.md", "python")[0] in (checkout / "examples/reviews/agents.py").read_text()
    assert blocks("tutorial.md", "yaml")[0] in (checkout / "examples/reviews/workflow.yaml").read_text()
    env = {**platform.env, "CTXMESH_NAMESPACE": namespace, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for page in ("tutorial.md", "commands.md", "changing.md"):
        replay(page, checkout, env)


def test_the_page_on_testing(monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(blocks("testing.md", "python")[0], page := {})
    page["test_a_refund_waits_for_approval"]()


def test_the_client_page(checkout, platform, namespace):
    script, env = "\n".join(blocks("client.md", "python")), {**platform.env, "CTXMESH_NAMESPACE": namespace}
    result = subprocess.run([sys.executable, "-c", script], cwd=checkout, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert '"text" is a required property' in result.stdout


def test_the_agents_page(platform, sdk, monkeypatch):
    monkeypatch.setenv("CTXMESH_URL", platform.url)
    page = {"__name__": "page"}
    exec("\n".join(blocks("agents.md", "python")).replace("default/", f"{sdk.namespace}/"), page)
    written = [each for each in page.values() if isinstance(each, Agent)]

    with served(application(*written)) as url:
        cafe = team("cafe", {"agentRef": "waiter", "transferTo": ["manager"]}, ["pricer", "manager"])
        sdk.apply([registry(), cafe, *(agent(each.name, f"{url}/{each.name}") for each in written)])
        conversation = sdk.start_conversation(team="cafe")

        def say(message):
            return sdk.answer(sdk.send(conversation.id, message).id, 30).result()

        assert say("tea coffee") == "tea: 250, coffee: tool_error"
        assert say("I have a complaint") == "I am sorry, admin."
        assert sdk.wait(sdk.start_agent("brewer", {"item": "tea"}).id, 30).result() == "Your tea is ready."
        *_, spelled = sdk.stream_answer(sdk.start_agent("speller", "tea").id)
        assert spelled.result() == "T-E-A"

        sdk.apply([agent("barista", f"{url}/barista", runtime={"ask": {"by": "owner"}})])
        asking = sdk.wait(sdk.start_agent("barista", "tea").id, 30)
        assert sdk.wait(sdk.resume(asking.id, "approve", output=True).id, 30).result() == "tea, with milk"

        call = json.loads(blocks("agents.md", "json")[0])
        assert httpx.post(f"{url}/waiter/invoke", json=call).json() == {"output": "tea: 250"}
        assert httpx.post(f"{url}/manager/invoke", json=call).status_code == 401


def test_every_example_is_sound():
    assert re.fullmatch(r"No faults in \d+ manifests.\n", cli("validate", "--strict", "-f", ROOT / "examples").stdout)
