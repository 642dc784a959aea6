"""Ways to tamper with the evidence at the edges, each with the promise that must then be found broken."""

from dataclasses import replace
from math import inf

from tests.chaos import edges

ALL = []


def breaks(promise):
    return lambda forge: ALL.append((forge, promise))


def _task(seen):
    return next(iter(seen.remote_tasks.values()))


def _answers(seen):
    return next(each for each in seen.served_tasks.values() if each[-1].get("artifacts"))


def _asker(seen):
    """Return a sender's run whose first hop brought an answer."""
    return next(run for run in seen.senders() if any(isinstance(each, dict) for each in run["output"]["answers"][:1]))


def _delivery(seen):
    return next(run for run in seen.runs.values() if run["agent"] == "inbox" and run["status"] == "succeeded")


def _requests(seen):
    """Return the webhooks of a run that ended with no question."""
    return next(
        each for each in seen.webhooks.values() if {request.body["type"] for request in each} == {"run.finished"}
    )


@breaks(edges.nothing_that_was_seen_was_lost)
def lose_a_commit_in_the_failover(seen):
    next(iter(seen.stored_events.values())).pop()


@breaks(edges.each_call_began_one_remote_task)
def send_under_another_message_id(seen):
    seen.remote_tasks["twin"] = replace(_task(seen))


@breaks(edges.each_call_began_one_remote_task)
def send_in_place_of_polling(seen):
    _task(seen).sends += 100


@breaks(edges.no_remote_task_was_cancelled_under_its_run)
def cancel_a_task_early(seen):
    _task(seen).cancelled_at.append(0)


@breaks(edges.no_remote_task_was_left_running)
def leave_a_task_running(seen):
    seen.remote_tasks["left"] = replace(_task(seen), ends_at=inf, polls=1, cancelled_at=[])


@breaks(edges.each_served_task_showed_its_run)
def answer_one_message_with_two_tasks(seen):
    _answers(seen)[-1]["id"] = "twin"


@breaks(edges.each_served_task_showed_its_run)
def show_another_output(seen):
    _answers(seen)[-1]["artifacts"][0]["parts"][0]["data"] = {"n": -1}


@breaks(edges.every_errand_succeeded_once)
def fail_an_errand(seen):
    _asker(seen)["status"] = "failed"


@breaks(edges.every_errand_succeeded_once)
def start_an_errand_twice(seen):
    seen.runs["twin"] = _asker(seen)


@breaks(edges.each_hop_was_on_record_and_brought_its_answer)
def deliver_a_hop_under_another_key(seen):
    arrivals = seen.arrivals[_asker(seen)["id"]]
    arrivals.append(arrivals[0]._replace(key="another"))


@breaks(edges.each_hop_and_message_was_one_operation)
def repeat_a_hop_as_another_operation(seen):
    arrivals = seen.arrivals[_asker(seen)["id"]]
    arrivals.append(arrivals[0]._replace(operation="another"))


@breaks(edges.each_hop_was_on_record_and_brought_its_answer)
def bring_another_answer(seen):
    _asker(seen)["output"]["answers"][0] = {"receipt": -1}


@breaks(edges.the_hop_budget_was_exact)
def hop_for_nothing(seen):
    seen.hops(_asker(seen)["id"])[0]["budgetRemaining"] += 1


@breaks(edges.the_hop_budget_was_exact)
def refuse_a_hop_within_the_budget(seen):
    next(run for run in seen.senders() if len(seen.hops(run["id"])) < 3)["output"]["message"] = edges.SPENT


@breaks(edges.each_message_was_delivered_or_is_a_dead_letter)
def deliver_a_message_twice(seen):
    seen.runs["twin"] = _delivery(seen)


@breaks(edges.each_message_was_delivered_or_is_a_dead_letter)
def lose_a_message(seen):
    del seen.runs[_delivery(seen)["id"]]


@breaks(edges.each_message_was_delivered_or_is_a_dead_letter)
def keep_a_delivered_message_as_a_dead_letter(seen):
    seen.dead_letters.append({"messageId": _delivery(seen)["messageId"], "payload": _delivery(seen)["input"]})


@breaks(edges.every_webhook_came)
def give_up_on_a_webhook(seen):
    requests = _requests(seen)
    requests[:] = [each._replace(was_accepted=False) for each in requests]


@breaks(edges.every_webhook_came)
def tell_of_no_question(seen):
    for requests in seen.webhooks.values():
        requests[:] = [each for each in requests if each.body["type"] == "run.finished"]


@breaks(edges.every_webhook_was_signed_and_kept_its_id)
def sign_wrongly(seen):
    _requests(seen).append(_requests(seen)[0]._replace(is_signed=False))


@breaks(edges.every_webhook_was_signed_and_kept_its_id)
def repeat_under_another_id(seen):
    _requests(seen).append(_requests(seen)[0]._replace(id="another"))


@breaks(edges.no_webhook_told_of_what_did_not_happen)
def tell_of_another_end(seen):
    _requests(seen)[0].body["data"]["status"] = "running"


@breaks(edges.no_webhook_told_of_what_did_not_happen)
def tell_of_a_run_that_was_rolled_back(seen):
    seen.webhooks["nobody"] = _requests(seen)


@breaks(edges.no_webhook_told_of_what_did_not_happen)
def tell_of_a_question_that_nobody_asked(seen):
    requests = seen.webhooks[_asker(seen)["id"]]
    requests.append(requests[0]._replace(body={**requests[0].body, "type": "run.requires_action"}))
