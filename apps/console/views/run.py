"""These views show one run, with its sub-runs, its graph and the selected node, and cancel, fork or retry it."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from apps.console.drawing import graphs
from apps.console.listing import filled, without_payloads
from apps.console.pages import back, render
from apps.console.trails import latest_at, trail_of
from apps.console.transcripts import transcript
from apps.console.views.approvals import questions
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
    run = visibility.run(caller, id)
    tree = visibility.subtree(run)
    cause = _cause(run, tree)
    node = _selected(Selection.parse(filled(request), "The address"), run, tree) or cause or run
    asking = tree.filter(status=Status.REQUIRES_ACTION).order_by("ordinal")[: 0 if run.is_final else MAX_QUESTIONS]
    events = Event.objects.filter(stream_id=node.stream_id, run_id=node.id, seq__gte=node.ordinal).order_by("-seq")
    above = Run.objects.only("kind", "agent", "workflow", "step", "context").in_bulk(run.lineage)
    return render(
        request,
        "run",
        run.label,
        run=run,
        ancestors=[above[each] for each in run.lineage],
        labels=run.context.get("labels", {}).items(),
        cause=cause,
        held_up=[] if run.is_final else without_payloads(tree.filter(_HELD_UP)).order_by("ordinal")[:MAX_QUESTIONS],
        questions=questions(caller, list(asking)),
        waterfall=waterfall(run, timezone.now()),
        node=node,
        events=list(events[:MAX_EVENTS])[::-1],
        attempts=_attempts(node),
        transcript=transcript(node),
        can_control=caller.can_run(run.namespace),
        is_conversation=run.conversation_id == str(run.stream_id),
        **(_as_workflow(run) if run.kind in ("workflow", "body") else {}),
    )


def _as_workflow(run: Run) -> dict[str, Any]:
    try:
        spec, fork_steps = workflows.spec_of(run), workflows.fork_steps(run) if run.kind == "workflow" else []
    except NewerVersion:
        return {}
    trail = trail_of(run, spec)
    picture = graphs.workflow(spec, trail, lambda step: f"?step={step.body or step.name}")
    return {"picture": picture, "fork_steps": fork_steps, "last_step": run.state["step"]}


def _cause(run: Run, tree: QuerySet[Run]) -> Run | None:
    """Return the sub-run whose failure came up to this run, or None if each failure was caught on the way."""
    if run.status not in _UNSUCCESSFUL:
        return None
    failed = tree.filter(status__in=_UNSUCCESSFUL).exclude(id=run.id).order_by("-finished_at", "-ordinal").first()
    return failed if failed and failed.error["message"] in run.error["message"] else None


def _selected(selection: Selection, run: Run, tree: QuerySet[Run]) -> Run | None:
    if selection.step:
        return latest_at(run, selection.step)
    node = tree.filter(id=selection.node).first() if selection.node else None
    if selection.node and node is None:
        raise not_found("That part of the run")
    return node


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
