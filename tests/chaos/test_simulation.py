"""Generated workflows do on the pure engine what the reference interpreter says."""

import copy
from collections import Counter
from functools import cache

import pytest

from tests.chaos import checker, simulation, users
from tests.chaos.evidence import Evidence

SEEDS = range(2)


@cache
def simulated(seed):
    return simulation.run(seed, 120)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_workflows_give_what_the_reference_says(seed):
    assert checker.violations(simulated(seed)) == []


def test_the_runs_meet_every_construct():
    met = Counter()
    for evidence in map(simulated, SEEDS):
        for run in evidence.runs.values():
            met[run["kind"]] += 1
            met["retry"] += bool(run["forkedFromRunId"])
            met["nested body"] += [each["kind"] for each in evidence.lineage(run)[:2]] == ["body", "body"]
            steps = {each["name"]: each for each in evidence.world.workflows.get(run["workflow"], {}).get("steps", [])}
            for event in evidence.events(run, "step"):
                step, status = steps[event["data"]["step"]], event["data"]["status"]
                met.update(f"{key} {status}" for key in ("value", "wait", "ask", "loop") if key in step)
                met.update(f"{key} {step[key]['completion']}" for key in ("map", "parallel") if key in step)
    wanted = {f"{key} {completion}" for key in ("map", "parallel") for completion in ("all", "any", "settled")}
    wanted |= {f"{key} {status}" for key in ("wait", "ask", "loop") for status in ("succeeded", "failed")}
    assert wanted | {"value succeeded", "nested body", "retry"} <= set(+met)


def use_a_signal_twice(evidence):
    first, second = [each["data"] for each in evidence.orders[0].events if "serial" in str(each["data"].get("output"))][
        :2
    ]
    second["output"] = first["output"]


def lose_a_signal(evidence):
    evidence.orders[0].signals.append({"n": 1, "serial": -1})


def take_another_path(evidence):
    next(each for each in evidence.orders[0].events if each["type"] == "step")["data"]["next"] = "elsewhere"


def forget_what_succeeded(evidence):
    evidence.orders[1].earlier = None


def has_two_signals(evidence, order):
    return len(checker.signals_taken(evidence, order)) > 1


def is_retried_midway(evidence, order):
    steps = [each["data"] for each in order.events if each["type"] == "step" and each["runId"] == order.accepted[0]]
    return order.retry and not order.retry.cancelled and len({each["step"] for each in steps}) > 1


@pytest.mark.parametrize(
    ("tamper", "suits", "promise"),
    [
        (use_a_signal_twice, has_two_signals, "each_signal_was_used_once_and_in_order"),
        (lose_a_signal, has_two_signals, "each_signal_was_used_once_and_in_order"),
        (take_another_path, has_two_signals, "results_equal_the_reference"),
        (forget_what_succeeded, is_retried_midway, "results_equal_the_reference"),
    ],
)
def test_the_checker_notices(tamper, suits, promise):
    seen, order = next((each, order) for each in map(simulated, SEEDS) for order in each.orders if suits(each, order))
    orders = users.with_sequels([copy.deepcopy(order)])
    runs = [run for run in seen.runs.values() if run["rootRunId"] in {each.accepted[0] for each in orders}]
    evidence = Evidence(seen.world, orders, runs, seen.ledger)
    assert checker.violations(evidence) == []
    tamper(evidence)
    assert promise in {each.promise for each in checker.violations(evidence)}
