"""Functions stand in for the frameworks' agents, so these test the team's wiring and need no model."""

from pathlib import Path

import pytest

from ctxmesh.kit import delegate_to, handoff_to
from ctxmesh.testing import Sandbox


def concierge(message, call):
    if "plan" in message:
        return handoff_to("planner")
    return "That is all." if message == "Kyoto?" and call.tool_results else delegate_to("guide", message)


def guide(question, call):
    call.spend(input_tokens=40_000)
    return "April."


@pytest.fixture
def mesh():
    agents = {"pydantic-concierge": concierge, "langgraph-guide": guide, "openai-planner": lambda message: "Day 1."}
    return Sandbox(Path(__file__).parent, agents)


def test_questions_go_to_the_guide_and_trips_to_the_planner(mesh):
    chat = mesh.conversation("team/three-frameworks")
    assert (chat.send("Kyoto?").output, mesh.calls("langgraph-guide")) == ("That is all.", ["Kyoto?"])
    assert chat.send("Please plan a day.").agent == "openai-planner"


def test_a_supervisor_that_never_stops_asking_is_stopped_by_the_budget(mesh):
    run = mesh.start("team/three-frameworks", "Tell me everything.")
    assert (run.error.type, run.usage.input_tokens) == ("budget_exceeded", 120_000)
