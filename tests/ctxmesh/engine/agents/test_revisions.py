"""An agent's run keeps its revision from turn to turn, and today's restrictions still bind it."""

import pytest

from ctxmesh.engine.agents.replies import Outage, Pending
from tests.support import manifests
from tests.support.local import held

LOOKUP = {"toolCalls": [{"id": "1", "name": "lookup", "arguments": {}}]}
HAND_OFF = {"toolCalls": [{"id": "1", "name": "handoff_to", "arguments": {}}]}


def route(name):
    return manifests.manifest(
        "ModelRoute", name, None, {"providers": [{"apiBase": "http://127.0.0.1:9", "model": "m"}]}
    )


def hosted(instructions, route="old"):
    return {"model": {"routeRef": route, "instructions": instructions}}


def spec_in_flight(local):
    [claim] = local.runtime.in_flight.values()
    return claim.work.spec


@pytest.fixture
def run(local):
    """A hosted agent's run, whose first call is in flight."""
    local.apply(route("old"), route("new"))
    local.agent("bot", held, **hosted("one"))
    return local.start_agent("bot")


def test_an_edit_reaches_new_runs_and_not_the_later_turns_of_an_old_one(local, run):
    local.agent("bot", held, **hosted("two"), maxTurns=1, runtime={"outputSchema": {"type": "number"}})
    local.answer(run, LOOKUP)
    assert spec_in_flight(local).model.instructions == "one"
    run = local.answer(run, {"output": "text"})
    assert (run["status"], run["agentRevision"]) == ("succeeded", 1)
    assert (local.start_agent("bot")["agentRevision"], spec_in_flight(local).model.instructions) == (2, "two")


@pytest.mark.parametrize("gated", ["before", "after"])
def test_an_approval_in_either_revision_holds(local, gated):
    policies = {gated: {"toolPolicy": {"requireApproval": ["handoff_to"]}}}
    local.agent("bot", held, runtime=policies.get("before"))
    run = local.start_agent("bot")
    local.agent("bot", held, runtime=policies.get("after"))
    assert local.answer(run, HAND_OFF)["requiresAction"]["tool"] == "handoff_to"


def test_an_edit_mends_a_first_call_that_cannot_be_delivered(local, run):
    local.answer(run, Outage("No connection."))
    local.agent("bot", held, **hosted("two", "new"))
    local.sleep(5)
    assert (local.get(run)["agentRevision"], spec_in_flight(local).model.route_ref) == (2, "new")


def test_a_run_moves_on_when_the_route_of_its_revision_is_deleted(local, run):
    local.agent("bot", held, **hosted("two", "new"))
    local.delete("ModelRoute", "old")
    assert (local.answer(run, LOOKUP)["agentRevision"], spec_in_flight(local).model.route_ref) == (2, "new")


def test_a_remote_task_is_looked_for_at_a_new_endpoint_only_after_five_polls_have_failed(local):
    local.agent("bot", held, endpoint="http://127.0.0.1:9/blue")
    run = local.start_agent("bot")
    local.agent("bot", held, endpoint="http://127.0.0.1:9/green")
    revisions = []
    for reply in (Pending("Working.", 1), *[Outage("No connection.", busy=True)] * 5):
        local.answer(run, reply)
        local.sleep(25)
        revisions.append(local.get(run)["agentRevision"])
    assert revisions == [1, 1, 1, 1, 1, 2]


def test_a_run_keeps_its_endpoint_for_as_long_as_that_answers(local):
    local.agent("bot", held, endpoint="http://127.0.0.1:9/blue")
    run = local.start_agent("bot")
    local.agent("bot", held, endpoint="http://127.0.0.1:9/green")
    assert (local.answer(run, LOOKUP)["agentRevision"], spec_in_flight(local).endpoint[-4:]) == (1, "blue")
    local.answer(run, Outage("No connection."))
    local.sleep(5)
    assert (local.get(run)["agentRevision"], spec_in_flight(local).endpoint[-5:]) == (2, "green")
