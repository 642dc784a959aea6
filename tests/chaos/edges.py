"""The promises at the platform's edges, which take servers: A2A, the mesh, webhooks and a failover.

Each takes all the evidence, and yields what breaks it. Like `checker`, this imports nothing of the product.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from math import inf

from tests.chaos import hooks, mesh
from tests.chaos.checker import Violation
from tests.chaos.gateway import STATES
from tests.chaos.reference import MAX_LOST_WORKERS
from tests.chaos.users import FINAL

SPENT = "budget_exceeded"


@dataclass
class Edges:
    runs: dict
    """By id, the mesh's included."""
    events: dict
    """By run, as users read them."""
    stored_events: dict
    """By run, as read at the end, for orders that were under way when PostgreSQL was lost."""
    remote_tasks: dict
    served_tasks: dict
    errands: list
    arrivals: dict
    dead_letters: list
    webhooks: dict

    def data(self, run_id, type):
        return [event["data"] for event in self.events.get(run_id, ()) if event["type"] == type]

    def hops(self, run_id, mode=None):
        """Those that were allowed."""
        return [each for each in self.data(run_id, "hop") if each["allowed"] and mode in (None, each["mode"])]

    def senders(self):
        return [self.runs[each.run_id] for each in self.errands if each.run_id in self.runs and not each.complaint]

    def lost_every_worker(self, run):
        lost = sum(each["reason"] == "worker_lost" for each in self.data(run["id"], "redelivery"))
        return lost >= MAX_LOST_WORKERS and run["status"] == "failed"


def violations(edges, promises=None):
    return [Violation(promise.__name__, None, each) for promise in promises or PROMISES for each in promise(edges)]


def nothing_that_was_seen_was_lost(edges):
    for run_id, stored in edges.stored_events.items():
        if stored != edges.events.get(run_id, []):
            yield f"{run_id} has other events on record than its user read"


# A2A


def each_call_began_one_remote_task(edges):
    tasks = edges.remote_tasks.values()
    yield from (f"{id} began {n} tasks" for id, n in Counter(task.run_id for task in tasks).items() if n > 1)
    for task in tasks:
        if task.sends - 1 > (announced := len(edges.data(task.run_id, "redelivery"))):
            yield f"{task.run_id} sent its message {task.sends} times, with {announced} redeliveries"


def no_remote_task_was_cancelled_under_its_run(edges):
    for task in edges.remote_tasks.values():
        finished_at = edges.runs.get(task.run_id, {}).get("finishedAt")
        ended = datetime.fromisoformat(finished_at).timestamp() if finished_at else inf
        if any(each < ended for each in task.cancelled_at):
            yield f"the task of {task.run_id} was cancelled before the run had ended"


def no_remote_task_was_left_running(edges):
    """A poll shows that the platform had the task's id, which a worker's death or a broken reply can lose."""
    for task in list(edges.remote_tasks.values()):
        if task.ends_at == inf and task.polls and not task.cancelled_at:
            yield f"the task of {task.run_id} was never cancelled"


def each_served_task_showed_its_run(edges):
    for run_id, answers in edges.served_tasks.items():
        run, last = edges.runs.get(run_id), answers[-1]
        if "complaint" in last:
            yield last["complaint"]
        elif (ids := {each["id"] for each in answers}) != {run_id} or not run:
            yield f"one message was answered with the tasks {ids}"
        else:
            outputs = [part.get("data") for each in last.get("artifacts", ()) for part in each["parts"]]
            shown = last["status"]["state"].removeprefix("TASK_STATE_"), outputs, last["metadata"].get("errorType")
            expected = [run["output"]] * (run["status"] == "succeeded"), run["error"] and run["error"]["type"]
            if shown != (STATES.get(run["status"]), *expected):
                yield f"{run_id} is {run['status']}, and its task was last shown as {shown}"


# The mesh


def every_errand_succeeded_once(edges):
    for errand in edges.errands:
        run = edges.runs.get(errand.run_id)
        if errand.complaint or not run:
            yield errand.complaint or f"{errand.run_id} was accepted, and is gone"
        elif run["status"] != "succeeded" and not edges.lost_every_worker(run):
            yield f"{run['id']} is {run['status']}: {run['error']}"
    asked = {errand.run_id for errand in edges.errands}
    yield from (f"{id} belongs to no errand" for id in edges.runs.keys() - asked if edges.runs[id]["agent"] == "sender")


def each_hop_was_on_record_and_brought_its_answer(edges):
    for run in edges.senders():
        arrivals = edges.arrivals.get(run["id"], ())
        announced = Counter(
            each.get("messageId") for each in (*edges.hops(run["id"], "sync"), *edges.data(run["id"], "redelivery"))
        )
        if unannounced := Counter(each.key for each in arrivals) - announced:
            yield f"{run['id']} reached its peer with no event, under the keys {list(unannounced)}"
        for index, answer in enumerate(run["output"]["answers"] if run["output"] else ()):
            given = [each.reply["output"] for each in arrivals if each.input == {**run["input"], "hop": index}]
            if answer not in (*given, SPENT):
                yield f"{run['id']} got {answer} from a peer that answered {given}"


def each_hop_and_message_was_one_operation(edges):
    named = {
        ((run_id, each.input["hop"]) if "hop" in each.input else each.message_id, each.operation)
        for run_id, arrivals in edges.arrivals.items()
        for each in arrivals
    }
    yield from (f"{work} came as {n} operations" for work, n in Counter(each[0] for each in named).items() if n > 1)
    yield from (f"{id} named {n} hops or messages" for id, n in Counter(each[1] for each in named).items() if n > 1)


def the_hop_budget_was_exact(edges):
    for run in edges.senders():
        left = [each["budgetRemaining"] for each in edges.hops(run["id"])]
        if left != list(reversed(range(mesh.HOP_BUDGET)))[: len(left)]:
            yield f"the hops of {run['id']} left {left} of the budget"
        if run["output"] and SPENT in (*run["output"]["answers"], run["output"]["message"]) and 0 not in left:
            yield f"{run['id']} was refused a hop while it had room"


def each_message_was_delivered_or_is_a_dead_letter(edges):
    deliveries = defaultdict(list)
    for run in sorted(edges.runs.values(), key=lambda run: run["createdAt"]):
        if run["agent"] == "inbox":
            deliveries[run["messageId"]].append(run)
    letters = {each["messageId"]: each["payload"] for each in edges.dead_letters}
    for sender in edges.senders():
        sent = [each["messageId"] for each in edges.hops(sender["id"], "async")]
        if len(sent) > 1 or (sender["output"] and [sender["output"]["message"]] != (sent or [SPENT])):
            yield f"{sender['id']} sent the messages {sent}, and was told {sender['output']}"
        for id in sent:
            runs, failures = deliveries.pop(id, []), mesh.failures_for(sender["input"]["n"])
            is_dead = failures == mesh.MAX_DELIVERIES
            statuses = [run["status"] for run in runs]
            if statuses != ["failed"] * failures + ["succeeded"] * (not is_dead):
                yield f"the message {id} was to fail {failures} times, and its deliveries are {statuses}"
            if letters.pop(id, None) != (sender["input"] if is_dead else None):
                yield f"the message {id} {'lacks its' if is_dead else 'has a'} dead letter"
            for run in runs:
                arrivals = edges.arrivals.get(run["id"], ())
                if len({each.key for each in arrivals}) != 1 or any(
                    (each.message_id, each.input) != (id, sender["input"]) for each in arrivals
                ):
                    yield f"the message {id} reached the inbox as {arrivals}"
    yield from (f"nobody sent the message {id}" for id in deliveries.keys() | letters.keys())


# Webhooks


def every_webhook_came(edges):
    """One for each root's end, and for each question that was decided. Another may have been withdrawn as it arose."""
    for run_id, run in edges.runs.items():
        if run["namespace"] in hooks.NAMESPACES:
            owed = {("run.requires_action", each["id"]) for each in edges.data(run_id, "approval")}
            owed |= {("run.finished", None)} if run["status"] in FINAL and not run["parentRunId"] else set()
            came = {_subject(each) for each in edges.webhooks.get(run_id, ()) if each.was_accepted}
            yield from (f"{run_id} had no webhook for {each}" for each in owed - came)


def every_webhook_was_signed_and_kept_its_id(edges):
    for run_id, requests in edges.webhooks.items():
        bodies = {each.id: each.body for each in requests}
        if not all(each.is_signed for each in requests):
            yield f"a webhook of {run_id} had a wrong signature"
        if any(each.body != bodies[each.id] for each in requests) or len(bodies) != len(set(map(_subject, requests))):
            yield f"the webhooks of {run_id} have not one webhook-id for each event"


def no_webhook_told_of_what_did_not_happen(edges):
    for run_id, requests in edges.webhooks.items():
        if not (run := edges.runs.get(run_id)) or run["namespace"] not in hooks.NAMESPACES:
            yield f"a webhook came for {run_id}, which is no run of a registry that has one"
            continue
        for told in (each.body["data"] for each in requests if each.body["type"] == "run.finished"):
            if run["parentRunId"] or any(told[key] != run[key] for key in ("status", "output", "error", "finishedAt")):
                yield f"a webhook told of another end than {run_id} had: {told}"
        questions = {_subject(each) for each in requests if each.body["type"] == "run.requires_action"}
        pauses = sum(each["status"] == "requires_action" for each in edges.data(run_id, "status"))
        if len(questions) > pauses:
            yield f"{run_id} paused {pauses} times, and webhooks told of {questions}"


def _subject(request):
    return request.body["type"], (request.body["data"]["requiresAction"] or {}).get("id")


EVENTUAL = (no_remote_task_was_left_running, every_webhook_came)
"""These may still be on their way when the last run has ended."""
PROMISES = (
    *EVENTUAL,
    nothing_that_was_seen_was_lost,
    each_call_began_one_remote_task,
    no_remote_task_was_cancelled_under_its_run,
    each_served_task_showed_its_run,
    every_errand_succeeded_once,
    each_hop_was_on_record_and_brought_its_answer,
    each_hop_and_message_was_one_operation,
    the_hop_budget_was_exact,
    each_message_was_delivered_or_is_a_dead_letter,
    every_webhook_was_signed_and_kept_its_id,
    no_webhook_told_of_what_did_not_happen,
)
