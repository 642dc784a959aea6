"""This module works out the path that a workflow's run has taken, from its events, its children and its bodies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from uuid import UUID

from django.db.models import Count, F, QuerySet, Window
from django.db.models.functions import RowNumber

from apps.console.drawing.graphs import Trail
from apps.runs.models import Event, Run
from ctxmesh.failures import Status
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.scopes import Layout

MAX_BODIES_ALIKE = 20
"""Of the bodies that have the same first step and status, only the latest are followed. Their sub-runs all count."""
_REUSED = "reused"
_UNFINISHED_BY_URGENCY = (Status.REQUIRES_ACTION, Status.RUNNING, Status.WAITING, Status.QUEUED)
_BY_URGENCY = (*_UNFINISHED_BY_URGENCY, Status.FAILED, Status.EXPIRED, Status.SUCCEEDED, Status.CANCELLED, _REUSED)


def trail_of(run: Run, spec: WorkflowSpec) -> Trail:
    """Return the trail of a run and its bodies. A step that several of them came to has the most urgent status."""
    walkers, calls, bodies = [run], defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for children in _levels(run):
        kinds = children.values_list("kind", "step", "status").annotate(Count("id"))
        for kind, step, status, count in kinds:
            (bodies if kind == "body" else calls)[step][status] += count
        if not any(kind == "body" for kind, *_ in kinds):
            break
        walkers += _latest(children.filter(kind="body"))

    reached: dict[UUID, dict[str, str]] = {each.id: {} for each in walkers}
    moves = set()
    left = Event.objects.filter(stream_id=run.stream_id, run_id__in=reached, type="step").order_by("seq")
    for run_id, data in left.values_list("run_id", "data"):
        reached[run_id][data["step"]] = data["status"]
        moves.add((data["step"], data["next"], data["status"] == "failed"))
    seen = defaultdict(set)
    for walker in walkers:
        for step, status in (reached[walker.id] | _current(walker, spec, calls)).items():
            seen[step].add(status)
    statuses = {step: _most_urgent(each) for step, each in seen.items()}

    counts = {step: _share(count) for step, count in calls.items()}
    counts |= {step.name: _share(bodies[step.body]) for step in spec.steps if step.body and step.body in bodies}
    reused = {step: _REUSED for walker in walkers for step in _carried_over(walker)}
    return Trail(reused | _inside_owners(spec, reused | statuses, calls) | statuses, counts, frozenset(moves))


def _carried_over(walker: Run) -> list[str]:
    """Return the steps whose outputs a fork or a retry has. Those that it did not come to itself were reused."""
    if not ("forked_from" in walker.context or "retry_of" in walker.context):
        return []
    return [*walker.state["outputs"], *walker.state.get("exports", ())]


def _inside_owners(spec: WorkflowSpec, statuses: dict[str, str], calls: dict[str, Counter[str]]) -> dict[str, str]:
    """Return the statuses of the steps that leave no event: bodies of one call, and all within a reused step."""
    layout, inside = Layout(spec), dict[str, str]()
    for owner in (step for step in spec.steps if step.bodies and step.name in statuses):
        if statuses[owner.name] == _REUSED:
            inside |= {step.name: _REUSED for step in layout.within(owner)}
        for first in (name for name in owner.bodies if spec.by_name[name].is_plain and calls[name]):
            tried = set(calls[first])
            if Status.SUCCEEDED in tried and statuses[owner.name] not in (Status.FAILED, Status.EXPIRED):
                tried -= {Status.FAILED, Status.EXPIRED}  # retried, or outrun by another item
            inside[first] = _most_urgent(tried)
    return inside


def latest_at(run: Run, step: str) -> Run | None:
    """Return the latest sub-run of a step, in the run or one of its bodies, or else the body that starts with it."""
    found = None
    for children in _levels(run):
        found = children.filter(step=step).order_by("-ordinal").first() or found
        if (found and found.kind != "body") or not children.filter(kind="body").exists():
            break
    return found


def _levels(run: Run) -> Iterator[QuerySet[Run]]:
    """Yield the run's children, then those of the bodies among them, and so on for as long as the caller asks."""
    children = Run.objects.filter(parent_id=run.id)
    while True:
        yield children
        children = Run.objects.filter(parent_id__in=children.filter(kind="body").values("id"))


def _latest(bodies: QuerySet[Run]) -> QuerySet[Run]:
    rank = Window(RowNumber(), partition_by=[F("step"), F("status")], order_by=F("ordinal").desc())
    return (
        bodies.only("status", "state", "context", "started_at").annotate(rank=rank).filter(rank__lte=MAX_BODIES_ALIKE)
    )


def _current(walker: Run, spec: WorkflowSpec, calls: dict[str, Counter[str]]) -> dict[str, str]:
    """Return the status of the step that a run is at, or stopped at."""
    if not walker.started_at or walker.status == Status.SUCCEEDED:
        return {}
    step, status = spec.by_name[walker.state["step"]], walker.status
    if status == Status.WAITING and not step.wait:
        status = next((each for each in _UNFINISHED_BY_URGENCY if calls[step.name][each]), Status.RUNNING)
    return {step.name: status}


def _most_urgent(statuses: Iterable[str]) -> str:
    return min(statuses, key=_BY_URGENCY.index)


def _share(count: Counter[str]) -> str:
    return f"{count[Status.SUCCEEDED]:,}/{count.total():,}" if count.total() > 1 else ""
