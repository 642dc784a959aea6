"""A short campaign, and proof that its checker notices each kind of wrong."""

import copy
from dataclasses import replace

import pytest

from tests.chaos import checker, edges, faults, forgeries
from tests.chaos.campaign import Campaign
from tests.chaos.evidence import Evidence

pytestmark = pytest.mark.timeout(900)

# The first two can leave a webhook claimed for 20 s, which then pass while the others come.
FAULTS = ("kill_worker", "fail_over", "record.before.error", "restart_agents", "cut_off_worker", "silence_agents")


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    with Campaign(tmp_path_factory.mktemp("chaos"), seed=1, workers=2) as campaign:
        yield campaign


@pytest.fixture(scope="module")
def report(campaign):
    return campaign.wage(200, faults.chosen(FAULTS, len(FAULTS)))


def test_nothing_is_lost_under_faults(report):
    assert report.violations == []
    assert set(+report.faults) == set(FAULTS)


def test_the_checker_fails_when_fencing_is_broken(campaign, report):
    def broken_promises():
        return {each.promise for each in campaign.wage(30, faults.chosen(["freeze_worker"], 1)).violations}

    campaign.cluster.break_fencing()
    # A freeze can miss every call, so it has more than one chance.
    assert any("only_the_last_claim_was_recorded" in broken_promises() for _ in range(20))


def test_a_long_schedule_has_every_trap_in_every_manner():
    assert faults.schedule(7, 156) == faults.schedule(7, 156) != faults.schedule(8, 156)
    traps = {fault.trap for fault in faults.schedule(7, 156) if fault.trap}
    assert len(traps) == len(faults.COMMIT_POINTS) * 2 * len(faults.MANNERS)


def never_end(evidence, order, root, child):
    child["status"] = "running"


def change_the_output(evidence, order, root, child):
    root["output"] = {"n": -1}


def change_a_steps_input(evidence, order, root, child):
    child["input"] = {"n": -1}


def cancel_unasked(evidence, order, root, child):
    root["status"] = "cancelled"


def call_again(evidence, order, root, child):
    evidence.calls(child)[0].append(evidence.calls(child)[0][0])


def claim_again(evidence, order, root, child):
    [delivery] = evidence.calls(child)[0]
    evidence.calls(child)[0].append(replace(delivery, lease=delivery.lease + 1, reply={"output": {}}))


def count_twice(evidence, order, root, child):
    child["usage"]["inputTokens"] += 1


def overspend(evidence, order, root, child):
    evidence.world.workflows[root["workflow"]]["budget"] = {"maxTotalSpawns": 0, "maxSpawnDepth": 8, "maxFanOut": 8}


def outlive(evidence, order, root, child):
    child["finishedAt"] = "9999"


def lose_an_event(evidence, order, root, child):
    del order.events[1]


def start_twice(evidence, order, root, child):
    evidence.runs["twin"] = {**root, "id": "twin"}


@pytest.mark.parametrize(
    ("tamper", "promise"),
    [
        (never_end, "every_accepted_run_ended"),
        (change_the_output, "results_equal_the_reference"),
        (change_a_steps_input, "results_equal_the_reference"),
        (cancel_unasked, "results_equal_the_reference"),
        (call_again, "no_committed_step_ran_again"),
        (claim_again, "only_the_last_claim_was_recorded"),
        (count_twice, "every_answer_counted_once"),
        (overspend, "no_budget_was_exceeded"),
        (outlive, "no_child_outlived_its_parent"),
        (lose_an_event, "event_streams_have_no_gap"),
        (start_twice, "no_run_started_unasked"),
    ],
)
def test_the_checker_notices(report, tamper, promise):
    seen = report.evidence
    order, root, child = next(undisturbed_workflows(seen))
    order, runs, ledger = copy.deepcopy((order, [root, *seen.descendants(root)], seen.ledger))
    world = copy.copy(seen.world)
    world.workflows = {name: dict(spec) for name, spec in world.workflows.items()}
    evidence = Evidence(world, [order], runs, ledger, seen.filings)
    evidence.remote_runs, evidence.lost_sessions = seen.remote_runs, seen.lost_sessions
    assert checker.violations(evidence) == []
    tamper(evidence, order, evidence.runs[root["id"]], evidence.runs[child["id"]])
    assert promise in {each.promise for each in checker.violations(evidence)}


@pytest.mark.parametrize(("forge", "promise"), forgeries.ALL)
def test_the_checker_notices_at_the_edges(report, forge, promise):
    forge(forged := copy.deepcopy(report.edges))
    assert edges.violations(forged, [promise])


def test_each_promise_at_the_edges_has_a_forgery():
    assert {promise for _, promise in forgeries.ALL} == set(edges.PROMISES)


def test_the_checker_notices_a_retry_that_repeats_a_finished_tool_call(report):
    seen = report.evidence
    retry, before = next(pair for pair in seen.attempt_before.items() if seen.receipts(pair[1]))
    filings = {**seen.filings, retry: seen.filings[before["id"]]}
    evidence = Evidence(seen.world, seen.orders, list(seen.runs.values()), seen.ledger, filings)
    found = [each.detail for each in checker.violations(evidence) if "tool_call" in each.promise]
    assert any("which an earlier attempt had finished" in each for each in found)


def test_the_checker_notices_a_session_that_was_left_while_its_server_knew_it(report):
    evidence = copy.copy(seen := report.evidence)
    run = next(
        run for run in seen.runs.values() if len(seen.receipts(run)) > 1 and run["id"] not in seen.attempt_before
    )
    evidence.filings = {run["id"]: [replace(each, session=each.receipt) for each in seen.filings[run["id"]]]}
    assert list(checker.each_run_kept_one_mcp_session(evidence, None, [run]))


def undisturbed_workflows(evidence):
    for order in evidence.orders:
        root = evidence.runs[order.accepted[0]]
        if root["workflow"] and root["status"] == "succeeded" and not (order.cancelled or order.earlier or order.fork):
            for child in evidence.children(root):
                if child["agent"] == "steady" and child["output"] and not evidence.events(child, "redelivery"):
                    yield order, root, child
