"""These views show one run, with its sub-runs, its graph and the selected node, and cancel, fork or retry it."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from apps.console import steps
from apps.console.drawing import graphs
from apps.console.listing import count, filled, without_payloads
from apps.console.pages import back, render
from apps.console.steps import StepReport
from apps.console.trails import Walk
from apps.console.transcripts import transcript
from apps.console.views.approvals import questions
from apps.console.views.signals import hold_up
from apps.console.waterfall import waterfall
from apps.core.api import json_response
from apps.runs import idempotency, services, visibility
from apps.runs.filters import Query
from apps.runs.models import Event, Run
from apps.workflows import services as workflows
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.errors import not_found
from ctxmesh.failures import Status
from ctxmesh.roles import Caller

MAX_QUESTIONS = 3
MAX_EVENTS = 100
MAX_ATTEMPTS = 20
_UNSUCCESSFUL = (Status.FAILED, Status.EXPIRED)
_HELD_UP = Q(finished_at=None, waiting_for__isnull=False)


class Selection(Query):
    node: UUID | None = None
    step: str | None = None


def show(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    run, selection = visibility.run(caller, id), Selection.parse(filled(request), "The address")
    tree, walk = visibility.subtree(run), _walk(run)
    cause = _cause(run, tree)
    step = _selected_step(selection, walk)
    node = _selected_run(selection, step, tree) or (None if step else cause or run)
    above = Run.objects.only("kind", "agent", "workflow", "step", "item", "context").in_bulk(run.lineage)
    forks = visibility.runs(caller).filter(id__in=run.context.get("forks", ())).only("status")
    return render(
        request,
        "run",
        run.label,
        run=run,
        ancestors=[above[each] for each in run.lineage],
        forks=forks.order_by("created_at"),
        labels=run.context.get("labels", {}).items(),
        cause=cause,
        waterfall=waterfall(run, timezone.now()),
        step=step,
        decisions=steps.decisions(step, node),
        can_control=caller.can_run(run.namespace),
        is_conversation=run.conversation_id == str(run.stream_id),
        **_waiting(caller, tree.none() if run.is_final else tree),
        **(_as_workflow(run, walk) if walk else {}),
        **(_details(node) if node else {}),
    )


def _walk(run: Run) -> Walk | None:
    try:
        return Walk(run, workflows.spec_of(run)) if run.kind in ("workflow", "body") else None
    except NewerVersion:
        return None


def _as_workflow(run: Run, walk: Walk) -> dict[str, Any]:
    try:
        fork_steps = workflows.fork_steps(run) if run.kind == "workflow" else []
    except NewerVersion:
        fork_steps = []
    picture = graphs.workflow(walk.spec, walk.trail(), lambda step: f"?step={step.name}")
    return {"picture": picture, "fork_steps": fork_steps, "last_step": run.state["step"]}


def _waiting(caller: Caller, tree: QuerySet[Run]) -> dict[str, Any]:
    asking, held_up = tree.filter(status=Status.REQUIRES_ACTION), tree.filter(_HELD_UP)
    signals_first = without_payloads(held_up).order_by(F("awaited_signal").asc(nulls_last=True), "ordinal")
    return {
        "questions": questions(caller, list(asking.order_by("ordinal")[:MAX_QUESTIONS])),
        "question_count": count(asking),
        "held_up": list(map(hold_up, signals_first[:MAX_QUESTIONS])),
        "held_up_count": count(held_up),
    }


def _details(node: Run) -> dict[str, Any]:
    events = Event.objects.filter(stream_id=node.stream_id, run_id=node.id, seq__gte=node.ordinal).order_by("-seq")
    latest = list(events[:MAX_EVENTS])[::-1]
    bodies = Run.objects.filter(id__in=node.lineage if node.context.get("bodies") else (), kind="body")
    return {
        "node": node,
        "bodies": bodies.only("step", "item", "context").order_by("ordinal"),
        "events": latest,
        "attempts": _attempts(node),
        "transcript": transcript(node),
    }


def _cause(run: Run, tree: QuerySet[Run]) -> Run | None:
    """Return the sub-run whose failure came up to this run, or None if each failure was caught on the way."""
    if run.status not in _UNSUCCESSFUL:
        return None
    failed = tree.filter(status__in=_UNSUCCESSFUL).exclude(id=run.id).order_by("-finished_at", "-ordinal").first()
    return failed if failed and failed.error["message"] in run.error["message"] else None


def _selected_step(selection: Selection, walk: Walk | None) -> StepReport | None:
    if selection.step is None:
        return None
    if walk is None or selection.step not in walk.spec.by_name:
        raise not_found("That step of the run")
    return steps.report(walk, walk.spec.by_name[selection.step])


def _selected_run(selection: Selection, step: StepReport | None, tree: QuerySet[Run]) -> Run | None:
    """Return the sub-run that is named, or else the one that explains the step: in a failed body, the cause."""
    if (id := selection.node or (step.run_id if step else None)) is None:
        return None
    if (node := tree.filter(id=id).first()) is None:
        raise not_found("That part of the run")
    cause = _cause(node, visibility.subtree(node)) if step and node.kind == "body" else None
    return cause or node


def _attempts(node: Run) -> list[Run]:
    """Return the runs of the node's step and item if there are several, as after retries and later visits."""
    if node.step is None:
        return []
    same = Run.objects.filter(parent_id=node.parent_id, step=node.step, item=node.item).only("status", "context")
    attempts = list(same.order_by("-position")[:MAX_ATTEMPTS])[::-1]
    return attempts if len(attempts) > 1 else []


def as_json(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    return json_response(visibility.run(caller, id).shown())


def cancel(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    run = services.cancel(caller, id)
    ending = "is cancelled" if run.status == Status.CANCELLED else f"had already {run.status}"
    messages.info(request, f"{run.label} {ending}.")
    return back(request)


def erase(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    services.erase(caller, id)
    messages.success(request, "The run is erased.")
    return redirect("admin:runs")


def fork(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    step, latest = request.POST.get("step", ""), "latest" in request.POST
    run = idempotency.once(
        caller.user_id,
        request.POST.get("once"),
        [str(id), step, latest],
        lambda: workflows.fork(caller, id, step, latest),
    )
    return redirect("admin:run", run.id)


def retry(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    run = idempotency.once(caller.user_id, request.POST.get("once"), [str(id)], lambda: workflows.retry(caller, id))
    return redirect("admin:run", run.id)
