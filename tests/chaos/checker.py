"""The promises that a campaign is held to. Each takes the evidence of one order, and yields what breaks it."""

from itertools import accumulate
from typing import NamedTuple

from tests.chaos import reference
from tests.chaos.users import FINAL


class Violation(NamedTuple):
    promise: str
    order: int | None
    detail: str


def violations(evidence):
    found, accounted = [], set()
    for order in evidence.orders:
        roots = [run for run_id in order.accepted for run in evidence.handoffs(run_id)]
        runs = [run for root in roots for run in (root, *evidence.descendants(root))]
        accounted |= {run["id"] for run in runs}
        unended = list(every_accepted_run_ended(evidence, order, runs))
        for promise in [every_accepted_run_ended] if unended else PROMISES:  # the rest speak of runs that are over
            found += [Violation(promise.__name__, order.number, each) for each in promise(evidence, order, runs)]
    strays = evidence.runs.keys() - accounted
    return found + [Violation("no_run_started_unasked", None, f"{each} belongs to no order") for each in sorted(strays)]


def every_accepted_run_ended(evidence, order, runs):
    if order.complaint:
        yield order.complaint
    yield from (f"{each} was accepted, and is gone" for each in order.accepted if each not in evidence.runs)
    yield from (f"{run['id']} is still {run['status']}" for run in runs if run["status"] not in FINAL)


def results_equal_the_reference(evidence, order, runs):
    try:
        reference.replay_order(evidence, order)
    except reference.Diverged as error:
        yield str(error)


def no_committed_step_ran_again(evidence, order, runs):
    """A call is repeated only when the platform announced a redelivery, and under one key."""
    for run in runs:
        calls = evidence.calls(run).values()
        keys = [{each.key for each in deliveries} for deliveries in calls]
        if len(set().union(*keys)) != len(keys) or any(len(each) != 1 for each in keys):
            yield f"{run['id']} has not one Idempotency-Key for each call: {keys}"
        repeats = sum(len(deliveries) - 1 for deliveries in calls)
        if repeats > (announced := len(evidence.events(run, "redelivery"))):
            yield f"{run['id']} had {repeats} calls repeated, and {announced} redeliveries"


def no_finished_tool_call_was_made_again(evidence, order, runs):
    """Neither by a later attempt, nor by a later claim of its own. An unfinished one is repeated under its key."""
    for run in runs:
        filings, receipts = evidence.filings.get(run["id"], []), evidence.receipts(run)
        *earlier, _ = attempts = evidence.attempts(run)
        done = {sheet for attempt in earlier for sheet, _ in evidence.receipts(attempt)}
        if again := done & {each.sheet for each in filings}:
            yield f"{run['id']} filed {again}, which an earlier attempt had finished"
        for sheet, receipt in receipts:
            last = max((each.lease for each in filings if each.sheet == sheet), default=None)
            if (sheet, last, receipt) not in [(each.sheet, each.lease, each.receipt) for each in filings]:
                yield f"{run['id']} has {receipt!r} for sheet {sheet}, which is not from its last claim"
        repeats = len(filings) - len({each.sheet for each in filings})
        if repeats > (announced := len(evidence.events(run, "redelivery"))):
            yield f"{run['id']} had {repeats} tool calls repeated, and {announced} redeliveries"
        keys = {(each.sheet, each.key) for attempt in attempts for each in evidence.filings.get(attempt["id"], ())}
        if not len(keys) == len(dict(keys)) == len({key for _, key in keys}):
            yield f"{run['id']} has not one Idempotency-Key for each tool call: {keys}"


def each_run_kept_one_mcp_session(evidence, order, runs):
    for run in runs:
        results = dict(evidence.receipts(run)).values()
        sessions = {each.session for each in evidence.filings.get(run["id"], ()) if each.receipt in results}
        if len(sessions - evidence.lost_sessions) > 1:
            yield f"{run['id']} had its results from the sessions {sessions}"


def only_the_last_claim_was_recorded(evidence, order, runs):
    """A late answer is exempt: any delivery's token may complete the call."""
    for run in runs:
        if (calls := evidence.calls(run)) and run["output"] and run["agent"] != "late":
            deliveries = calls[max(calls)]
            recorded = [each for each in deliveries if each.reply and each.reply.get("output") == run["output"]]
            if any(each.lease < max(other.lease for other in deliveries) for each in recorded):
                yield f"{run['id']} has the answer of a worker that had lost its lease"


def every_answer_counted_once(evidence, order, runs):
    """Each answer reports one token, but for an A2A server's, which cannot.

    A model's is a cached one, which tells it from the estimate for a request that broke off. A model bills
    for each delivery, so one whose worker lost its lease as the answer came in may count as well.
    """
    for run in runs:
        kind = "cachedInputTokens" if "turns" in run else "inputTokens"
        own = run["usage"].get(kind, 0) - sum(child["usage"].get(kind, 0) for child in evidence.children(run))
        calls = 0 if run["id"] in evidence.remote_runs else len(evidence.calls(run))
        least = calls if run["status"] == "succeeded" else max(0, calls - 1)
        most = sum(map(len, evidence.calls(run).values())) if "turns" in run else calls
        if not least <= own <= most:
            yield f"{run['id']} made {calls} calls, and counted {own} answers"


def no_budget_was_exceeded(evidence, order, runs):
    for run in runs:
        holder = next(each for each in evidence.lineage(run) if each["kind"] != "body")
        if budget := evidence.world.budget(holder):
            below, children = evidence.sub_runs(run), evidence.children(run)
            changes = [(evidence.born(each), 1) for each in children]
            changes += [(evidence.ended(each), -1) for each in children]
            reached = {
                "maxTotalSpawns": len(below),
                "maxSpawnDepth": max((each["spawnDepth"] - run["spawnDepth"] for each in below), default=0),
                "maxFanOut": max(accumulate(change for _, change in sorted(changes)), default=0),
            }
            yield from (f"{run['id']} reached {n}, past its {name}" for name, n in reached.items() if n > budget[name])


def no_child_outlived_its_parent(evidence, order, runs):
    for run in runs:
        for child in evidence.children(run):
            if evidence.ended(child) > evidence.ended(run) or child["finishedAt"] > run["finishedAt"]:
                yield f"{child['id']} ended after {run['id']}"


def event_streams_have_no_gap(evidence, order, runs):
    """As the user read them live, reconnecting after each break."""
    if (numbers := [event["seq"] for event in order.events]) != list(range(1, len(numbers) + 1)):
        yield f"the events came as {numbers}"
    for run in runs:
        statuses = [event["data"]["status"] for event in evidence.events(run, "status")]
        if statuses[-1:] != [run["status"]] or any(each in FINAL for each in statuses[:-1]):
            yield f"{run['id']} is {run['status']}, and its events say {statuses}"


def each_signal_was_used_once_and_in_order(evidence, order, runs):
    """A signal is handed over in the order sent, but a step that has got one can be cancelled before it says so."""
    came = [event["data"]["payload"] for event in order.events if event["type"] == "signal"]
    if came != order.signals:
        yield f"the signals that were accepted are {order.signals}, and those that came are {came}"
    taken = signals_taken(evidence, order)
    while order := not order.from_step and order.earlier:  # a retry goes on with the signals left, and a fork has none
        came, taken = order.signals + came, signals_taken(evidence, order) + taken
        runs = runs + evidence.descendants(root := evidence.runs[order.accepted[0]]) + [root]
    payloads = [payload for _, payload in taken]
    if any(payloads.count(each) > 1 or each not in came for each in payloads):
        yield f"the steps took {payloads} of {came}"
    for run_id in dict(taken):
        if (serials := [payload["serial"] for each, payload in taken if each == run_id]) != sorted(serials):
            yield f"{run_id} took the signals {serials}"
    passed_over = [each for each in came[: len(payloads)] if each not in payloads]
    if len(passed_over) > sum(run["status"] == "cancelled" for run in runs if run["workflow"]):
        yield f"the steps took later signals in place of {passed_over}"


def signals_taken(evidence, order):
    """Each as the id of the run whose step took it, and its payload."""
    taken = []
    for event in order.events:
        if event["type"] == "step" and event["data"]["status"] == "succeeded":
            steps = evidence.world.workflows[evidence.runs[event["runId"]]["workflow"]]["steps"]
            if any(step["name"] == event["data"]["step"] and "signal" in step.get("wait", {}) for step in steps):
                taken.append((event["runId"], event["data"]["output"]))
    return taken


PROMISES = (
    results_equal_the_reference,
    no_committed_step_ran_again,
    no_finished_tool_call_was_made_again,
    each_run_kept_one_mcp_session,
    only_the_last_claim_was_recorded,
    every_answer_counted_once,
    no_budget_was_exceeded,
    no_child_outlived_its_parent,
    event_streams_have_no_gap,
    each_signal_was_used_once_and_in_order,
)
