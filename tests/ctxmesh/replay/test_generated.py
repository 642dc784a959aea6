"""A run replayed on its own spec is always `same`: generated workflows, in random orders, with cancels and races."""

from collections import Counter
from random import Random
from uuid import UUID

import pytest

from ctxmesh.replay.report import Report
from tests.chaos import simulation, users
from tests.chaos.world import World
from tests.support import manifests
from tests.support.replaying import recording_of, replayer


def played(seed, runs):
    """Return a stage, and its runs of workflows at any depth that began at their first step."""
    world = World(seed)
    playing = simulation._Simulation(world, Random(seed), advances=100 * (seed % 2))
    for order in users.orders(seed, runs, world, only_workflows=True):
        playing.carry_out(order)
    stage = playing._stage
    workflows = (run for run in playing.runs if run["kind"] == "workflow")
    return stage, [run for run in workflows if stage.store.load_payload(UUID(run["id"]), "reused") is None]


@pytest.mark.parametrize("seed", range(2))
def test_a_run_replayed_on_its_own_spec_is_the_same(seed):
    stage, runs = played(seed, 80)
    replay = replayer(stage).replay
    report = Report([replay(recording_of(stage, run)) for run in runs])
    assert report.groups == []
    assert Counter(run["status"] for run in runs).keys() >= {"succeeded", "failed", "cancelled"}


def test_any_run_gets_a_verdict_under_any_other_spec():
    stage, runs = played(2, 40)
    others = [manifests.workflow(name, **spec) for name, spec in World(3).workflows.items()]
    replay = replayer(stage, *others).replay
    results = [replay(recording_of(stage, run)) for run in runs]
    assert {"changed", "unknown"} <= {result.verdict for result in results}
    assert all(result.finding.summary for result in results if result.verdict != "same")
