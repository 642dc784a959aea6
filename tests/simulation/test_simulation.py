"""A few seconds of the simulation, and proof that it finds what is wrong and can repeat it."""

import copy
import os
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from click.testing import CliRunner

from tests.chaos import checker, users
from tests.chaos.evidence import Evidence
from tests.simulation import chance, planted, search, simulation

SEEDS = [world * simulation.SEEDS_PER_WORLD + index for index in range(50) for world in range(4)]
"""They take the four kinds of world in turn. A test that looks for something goes only as far as it must."""
simulated = cache(simulation.run)


@pytest.mark.parametrize("seed", SEEDS[:16])
def test_every_promise_is_kept(seed):
    assert simulated(seed).violations == []


def test_the_reference_follows_a_hosted_agent_into_the_retry_of_a_nested_workflow():
    report = simulated(1445)
    seen = report.evidence
    pairs = [(seen.runs[run_id], before) for run_id, before in seen.attempt_before.items() if seen.receipts(before)]
    assert any(run["rootRunId"] == old["rootRunId"] and run["parentRunId"] != old["parentRunId"] for run, old in pairs)
    assert report.violations == []


def test_the_runs_meet_every_construct_and_every_fault():
    wanted = {f"{key} {completion}" for key in ("map", "parallel") for completion in ("all", "any", "settled")}
    wanted |= {f"{key} {status}" for key in ("wait", "ask", "loop") for status in ("succeeded", "failed")}
    wanted |= {"value succeeded", "nested body", "nested workflow", "fork", "retry", *chance.RATES, *chance.CONTENTION}
    wanted |= {"delegation", "transfer", "signal", "approval", "carried_on", "worker_lost", "worker_stopped"}
    for report in map(simulated, SEEDS):
        assert report.violations == []
        wanted -= {*report.happened, *met_in(report.evidence)}
        if not wanted:
            break
    assert wanted == set()


def met_in(evidence):
    for order in evidence.orders:
        yield order.earlier and ("fork" if order.from_step else "retry")
        yield from (each["data"]["reason"] if each["type"] == "redelivery" else each["type"] for each in order.events)
    for run in evidence.runs.values():
        yield Counter(each["kind"] for each in evidence.lineage(run)[:2])[run["kind"]] == 2 and f"nested {run['kind']}"
        steps = {each["name"]: each for each in evidence.world.workflows.get(run["workflow"], {}).get("steps", [])}
        for event in evidence.events(run, "step"):
            step, status = steps[event["data"]["step"]], event["data"]["status"]
            yield from (f"{key} {status}" for key in ("value", "wait", "ask", "loop") if key in step)
            yield from (f"{key} {step[key]['completion']}" for key in ("map", "parallel") if key in step)


@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_planted_fault_is_found_and_its_seed_repeats_it_in_another_process(fault):
    found = CliRunner().invoke(search.main, ["--plant", fault, "--seeds", "100"], catch_exceptions=False)
    assert found.exit_code == 1
    failure, _, rest = found.stdout.partition("To repeat it: python ")
    command = [sys.executable, *rest.splitlines()[0].split(), "--processes", "2"]
    again = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PYTHONHASHSEED": "7"})
    assert (again.returncode, again.stdout.partition("To repeat it")[0]) == (1, failure), again.stderr
    assert simulated(int(command[command.index("--seed") + 1])).violations == []


def test_a_range_of_seeds_counts_root_runs_and_all_runs_apart():
    seeds = [simulation.SEEDS_PER_WORLD - 1, simulation.SEEDS_PER_WORLD]
    seen = [run for seed in seeds for run in simulated(seed).evidence.runs.values()]
    roots = sum(not (run["parentRunId"] or run["handoffFromRunId"]) for run in seen)
    result = CliRunner().invoke(search.main, ["--seed", str(seeds[0]), "--seeds", "2"], catch_exceptions=False)
    assert result.exit_code == 0
    assert f"Root runs accepted: {roots} (" in result.stdout
    assert f"All runs, with sub-runs and handoffs: {len(seen)} (" in result.stdout


def use_a_signal_twice(evidence):
    taken = [each["data"] for each in evidence.orders[0].events if "serial" in str(each["data"].get("output"))]
    taken[1]["output"] = taken[0]["output"]


def lose_a_signal(evidence):
    evidence.orders[0].signals.append({"n": 1, "serial": -1})


def take_another_path(evidence):
    next(each for each in evidence.orders[0].events if each["type"] == "step")["data"]["next"] = "elsewhere"


def redo_what_succeeded(evidence):
    retry = evidence.orders[0].retry
    retry.earlier = evidence.runs[retry.accepted[0]]["forkedFromRunId"] = None


def fork_from_another_step(evidence):
    evidence.orders[0].fork.from_step = "s0"


def steps_left(order):
    return [each["data"]["step"] for each in order.events if each["type"] == "step" and each["runId"] in order.accepted]


def has_two_signals(evidence, order):
    return len({payload["serial"] for _, payload in checker.signals_taken(evidence, order)}) > 1


def is_retried_midway(evidence, order):
    return order.retry and steps_left(order.retry) and len(set(steps_left(order))) > 1


def is_forked_midway(evidence, order):
    return order.fork and steps_left(order.fork) and order.fork.from_step != "s0"


@pytest.mark.parametrize(
    ("tamper", "suits", "promise"),
    [
        (use_a_signal_twice, has_two_signals, "each_signal_was_used_once_and_in_order"),
        (lose_a_signal, has_two_signals, "each_signal_was_used_once_and_in_order"),
        (take_another_path, has_two_signals, "results_equal_the_reference"),
        (redo_what_succeeded, is_retried_midway, "results_equal_the_reference"),
        (fork_from_another_step, is_forked_midway, "results_equal_the_reference"),
    ],
)
def test_the_checker_notices(tamper, suits, promise):
    seen, order = next(
        (report.evidence, order)
        for report in map(simulated, SEEDS)
        for order in report.evidence.orders
        if not order.earlier and suits(report.evidence, order)
    )
    orders = users.with_sequels([copy.deepcopy(order)])
    runs = [dict(run) for run in seen.runs.values() if run["rootRunId"] in {each.accepted[0] for each in orders}]
    evidence = Evidence(seen.world, orders, runs, seen.ledger, seen.filings)
    assert checker.violations(evidence) == []
    tamper(evidence)
    assert promise in {each.promise for each in checker.violations(evidence)}
