"""Functions stand in for the models, so these test the team's wiring and not its prompts."""

from pathlib import Path

import pytest

from ctxmesh.kit import delegate_to, handoff_to
from ctxmesh.testing import Sandbox


def concierge(message, call):
    if call.tool_results:
        return call.tool_results[0].content
    return handoff_to("planner") if "plan" in message else delegate_to("guide", message)


def planner(message, call):
    return f"Day 1. {call.tool_results[0].content}" if call.tool_results else delegate_to("guide", "What is there?")


@pytest.fixture
def mesh():
    agents = {"concierge": concierge, "planner": planner, "guide": lambda question: "See the temples."}
    return Sandbox(Path(__file__).parent, agents)


def test_the_concierge_asks_the_guide_and_hands_planning_over(mesh):
    chat = mesh.conversation("team/travel-desk")
    assert chat.send("What about Kyoto?").output == "See the temples."
    assert (chat.send("Please plan a day.").output, chat.active_agent) == ("Day 1. See the temples.", "planner")


def test_the_guide_cannot_be_given_the_conversation(mesh):
    mesh.agents["concierge"] = lambda message, call: "No." if call.tool_results else handoff_to("guide")
    chat = mesh.conversation("team/travel-desk")
    assert (chat.send("Hello.").output, chat.active_agent) == ("No.", "concierge")
