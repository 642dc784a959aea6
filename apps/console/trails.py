"""This module works out the path that a workflow's run has taken, from its events and its children."""

from collections import Counter, defaultdict

from django.db.models import Count

from apps.console.drawing.graphs import Trail
from apps.runs.models import Event, Run
from ctxmesh.failures import Status
from ctxmesh.specs.workflow import WorkflowSpec

_UNFINISHED_BY_URGENCY = (Status.REQUIRES_ACTION, Status.RUNNING, Status.WAITING, Status.QUEUED)


def trail_of(run: Run, spec: WorkflowSpec) -> Trail:
    statuses = dict.fromkeys((run.state.get("origin") or {}).get("outputs", ()), "reused")
    moves = set()
    left = Event.objects.filter(stream_id=run.stream_id, run_id=run.id, type="step").order_by("seq")
    for data in left.values_list("data", flat=True):
        statuses[data["step"]] = data["status"]
        moves.add((data["step"], data["next"], data["status"] == "failed"))

    children: dict[str, Counter[str]] = defaultdict(Counter)
    for step, status, count in Run.objects.filter(parent_id=run.id).values_list("step", "status").annotate(Count("id")):
        children[step][status] = count
    if run.started_at and run.status != Status.SUCCEEDED and (current := run.state["step"]):
        statuses[current] = _unfinished(children[current]) or (
            Status.RUNNING if run.status == "waiting" else run.status
        )
    for step in spec.by_name.values():
        if step.body and step.name in statuses and (children[step.body] or statuses[step.name] == "reused"):
            statuses[step.body] = _unfinished(children[step.body]) or statuses[step.name]
            moves.add((step.name, step.body, False))
    counts = {
        step: f"{count[Status.SUCCEEDED]:,}/{count.total():,}" for step, count in children.items() if count.total() > 1
    }
    return Trail(statuses, counts, frozenset(moves))


def _unfinished(children: Counter[str]) -> str | None:
    return next((status for status in _UNFINISHED_BY_URGENCY if children[status]), None)
