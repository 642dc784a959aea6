"""examples/frameworks, on the real frameworks and a scripted model."""

import asyncio
import sys
import threading
from collections import defaultdict

import httpx
import pytest

from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from tests.support.models import calls, says
from tests.support.platform import ROOT, unconfigured_environment

EXAMPLE = ROOT / "examples/frameworks"


@pytest.fixture
def models(models, sdk, tmp_path):
    """The scripted models, with the example's agents running against them."""
    port = free_port()
    env = {
        **unconfigured_environment(),
        "OPENAI_BASE_URL": f"{models.url}/v1",
        "OPENAI_API_BASE": f"{models.url}/v1",  # LangChain would prefer this one, if the machine had it
        "OPENAI_API_KEY": "none",
        "MODEL": "scripted",
        "PORT": str(port),
        "LANGSMITH_TRACING_V2": "false",
    }
    process = Process("The agents", [sys.executable, EXAMPLE / "main.py"], tmp_path / "agents.log", env=env)
    try:
        process.wait_until(lambda: answers(f"http://127.0.0.1:{port}/guide/"))
        (team := tmp_path / "team.yaml").write_text((EXAMPLE / "team.yaml").read_text().replace("9100", str(port)))
        assert [each.fault for each in sdk.apply(team).items if each.fault] == []
        yield models
    finally:
        process.kill()
        print(process.output())


def answers(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def test_three_frameworks_delegate_hand_off_stream_and_count_tokens(sdk, models):
    listening = threading.Event()
    models.add(
        "scripted",
        [
            lambda: asyncio.to_thread(listening.wait, 30),
            *calls(("delegate_to", {"sub_agent": "guide", "task": "Kyoto?"})),
        ],
        calls(("best_season", {"city": "Kyoto"}), text="Let me look. "),
        says("Spring or autumn."),
        says("The guide says spring or autumn."),
        calls(("handoff_to", {"target_agent": "planner"})),
        says("Day 1: temples. Day 2: gardens."),
    )
    conversation = sdk.start_conversation(team="three-frameworks")
    events, live = sdk.conversation_stream(conversation.id), defaultdict(str)
    asking = sdk.send(conversation.id, "When should I see Kyoto?")
    next(events)
    listening.set()
    asked = sdk.answer(asking.id, 60)
    *_, planned = sdk.stream_answer(sdk.send(conversation.id, "Plan two days.").id)

    assert (asked.agent, asked.result()) == ("pydantic-concierge", "The guide says spring or autumn.")
    assert (planned.agent, planned.result()) == ("openai-planner", "Day 1: temples. Day 2: gardens.")
    for event in events:
        if event.type == "delta":
            live[event.data["agent"]] += event.data["text"]
        if live["openai-planner"] == planned.output:
            break
    assert live == {
        "langgraph-guide": "Let me look. Spring or autumn.",
        "pydantic-concierge": asked.output,
        "openai-planner": planned.output,
    }

    # The scripted model reports 10 tokens in and 5 out for each request, and a run's usage includes its sub-runs'.
    usage = [(run.usage.input_tokens, run.usage.output_tokens) for run in (*sdk.tree(asked.id), planned)]
    assert usage == [(40, 20), (20, 10), (10, 5)]
    first, _, after_tool, after_delegation, _, planning = models.asked("scripted")
    assert first.tools == ["delegate_to", "handoff_to"]
    assert (after_tool.results, after_delegation.results) == (["April and November"], ["Spring or autumn."])
    said = [each["content"] for each in planning.messages[1:]]
    assert said == ["When should I see Kyoto?", asked.output, "Plan two days."]
