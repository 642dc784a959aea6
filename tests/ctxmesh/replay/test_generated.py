"""A run replayed on its own spec is always `same`: generated workflows, in random orders, with races and faults."""

from collections import Counter
from types import SimpleNamespace
from uuid import UUID

import pytest

from ctxmesh.replay.report import Replayer, Report
from ctxmesh.resources.manifests import parse
from tests.chaos.world import World
from tests.simulation.simulation import SEEDS_PER_WORLD, Simulation
from tests.support import manifests
from tests.support.replaying import recording_of


def replayed(world, seeds, *changed):
    """Return the simulated runs of workflows, at any depth, that began at their first step, and their replays."""
    simulations = [Simulation(world * SEEDS_PER_WORLD + index) for index in range(seeds)]
    replayer, runs, results = Replayer("default", simulations[0].world.stored, map(parse, changed)), [], []
    for each in simulations:
        stage = SimpleNamespace(runtime=each.api.platform, store=each.database, engine=each.api.platform.engine)
        for run in each.run().evidence.runs.values():
            if run["kind"] == "workflow" and stage.store.load_payload(UUID(run["id"]), "reused") is None:
                runs.append(run)
                results.append(replayer.replay(recording_of(stage, run)))
    return runs, results


@pytest.mark.parametrize("world", range(2))
def test_a_run_replayed_on_its_own_spec_is_the_same(world):
    runs, results = replayed(world, 8)
    assert Report(results).groups == []
    assert Counter(run["status"] for run in runs).keys() >= {"succeeded", "failed", "cancelled"}


def test_any_run_gets_a_verdict_under_any_other_spec():
    _, results = replayed(0, 4, *(manifests.workflow(name, **spec) for name, spec in World(3).workflows.items()))
    assert {"changed", "unknown"} <= {result.verdict for result in results}
    assert all(result.finding.summary for result in results if result.verdict != "same")
