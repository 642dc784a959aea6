"""These views list the runs that wait for a person, and take the decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict

from apps.console.answers import AnswerForm
from apps.console.drawing import graphs
from apps.console.drawing.picture import Picture
from apps.console.listing import filled, page_of
from apps.console.pages import back, render
from apps.console.templatetags.console import place
from apps.runs import services, visibility
from apps.runs.filters import Query
from apps.runs.models import Run
from apps.runs.views import Decision
from ctxmesh.errors import Fault, Refusal
from ctxmesh.failures import Status
from ctxmesh.resources.kinds import WORKFLOW
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import WorkflowSpec

PAGE_ROWS = 10


@dataclass(frozen=True)
class Question:
    """An approval card: a run that waits for a decision, and the picture of its plan if it has one."""

    run: Run
    is_mine: bool
    """Whether this user may decide it."""
    plan: Picture | None
    form: AnswerForm | None
    """For a question that takes an answer."""
    within: Sequence[str] = ()
    """The workflows, bodies and agents above its run, outermost first."""


class Scope(Query):
    run: UUID | None = None


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List what the user may decide or, for one run, all that waits within it, whoever decides."""
    run_id = Scope.parse(filled(request), "The address").run
    top = visibility.run(caller, run_id) if run_id else None
    asking = visibility.subtree(top).filter(status=Status.REQUIRES_ACTION) if top else visibility.approvals(caller)
    page = page_of(request, asking, ["created_at", "ordinal", "id"], PAGE_ROWS, Run.BYTES)
    return render(request, "approvals", "Approvals", top=top, page=page, questions=questions(caller, page.rows))


def questions(caller: Caller, runs: list[Run]) -> list[Question]:
    mine = set(visibility.approvals(caller).filter(id__in=[run.id for run in runs]).values_list("id", flat=True))
    ids = {id for run in runs for id in (run.id, *run.lineage)}
    above = Run.objects.only("kind", "agent", "workflow", "step", "item", "context").in_bulk(ids)
    return [Question(run, run.id in mine, _plan(run), _form(run), _within(run, above)) for run in runs]


def _within(run: Run, above: dict[UUID, Run]) -> list[str]:
    names = [place(each) if each.kind == "body" else each.label for each in map(above.__getitem__, run.lineage)]
    return [] if names == [run.label] else names


def _plan(run: Run) -> Picture | None:
    plan = WORKFLOW.read(run.action["plan"]) if "plan" in run.action else None
    return graphs.workflow(plan) if isinstance(plan, WorkflowSpec) else None


def _form(run: Run, data: QueryDict | None = None) -> AnswerForm | None:
    return AnswerForm(run.id, run.action, data) if run.action and run.action["kind"] == "input" else None


def decide(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    form = request.POST
    body = Decision.parse(
        {"decision": form.get("decision"), "actionId": form.get("question", ""), "reason": form.get("reason")}
    )
    run = visibility.run(caller, id)
    if body.decision == "approve" and (answer := _form(run, form)) and run.action["id"] == body.action_id:
        return _answer(request, caller, run, body, answer)
    run = services.decide(caller, id, body.decision == "approve", body.action_id, body.reason)
    messages.success(request, f"You {'approved' if body.decision == 'approve' else 'denied'} {run.label}'s request.")
    return back(request)


def _answer(request: HttpRequest, caller: Caller, run: Run, body: Decision, form: AnswerForm) -> HttpResponse:
    """Give the answer, or show the form again with what was typed and why it was refused."""
    if form.is_valid():
        try:
            services.decide(caller, run.id, True, body.action_id, body.reason, form.output)
        except Refusal as refusal:
            form.add_faults(refusal.faults or [Fault((), refusal.message)])
        else:
            messages.success(request, f"You answered {run.label}'s question.")
            return back(request)
    return render(request, "approvals", "Approvals", status=422, questions=[Question(run, True, None, form)])
