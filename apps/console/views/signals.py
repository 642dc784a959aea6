"""This view sends a waiting step its signal."""

from dataclasses import dataclass
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict

from apps.console.answers import AnswerForm
from apps.console.pages import back, render
from apps.runs import services
from apps.runs.models import Run
from apps.workflows import services as workflows
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.errors import Fault, Refusal
from ctxmesh.roles import Caller


@dataclass(frozen=True)
class HoldUp:
    """A run that waits for something other than a person or its sub-runs."""

    run: Run
    form: AnswerForm | None
    """The form of the payload, if it waits for a signal."""


def hold_up(run: Run, data: QueryDict | None = None) -> HoldUp:
    try:
        step = workflows.spec_of(run).by_name[run.state["step"]] if run.awaited_signal else None
    except NewerVersion:
        step = None
    asked = step and {"schema": step.output_schema or None, "input": None}
    return HoldUp(run, AnswerForm(run.id, asked, data, "Payload") if asked else None)


def send(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Send the signal to the very wait that the page showed. Otherwise the run would keep it for a later step."""
    run = services.controllable(caller, id)
    waiting = hold_up(run, request.POST)
    if not (run.awaited_signal and waiting.form) or request.POST.get("visit") != str(run.state["visits"]):
        raise workflows.no_longer_waits()
    if waiting.form.is_valid():
        key, visit = request.POST.get("once"), run.state["visits"]
        try:
            workflows.signal(caller, id, run.awaited_signal, waiting.form.output, key, visit)
        except Refusal as refusal:
            if refusal.code == "conflict":
                raise
            waiting.form.add_faults(refusal.faults or [Fault((), refusal.message)])
        else:
            messages.success(request, f"You sent {run.label} the signal {run.awaited_signal}.")
            return back(request)
    return render(request, "signal", run.label, status=422, waiting=waiting, can_control=True)
