"""The list of runs."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse

from apps.registry.roles import Caller
from apps.runs import visibility
from apps.runs.api.runs import Query
from ctxmesh.failures import FINAL, Status
from ctxmesh_project.console.listing import filled, page_of
from ctxmesh_project.console.pages import render
from ctxmesh_project.console.visitors import namespaces


class Filters(Query):
    namespace: str | None = None
    status: Status | None = None
    workflow: str | None = None
    agent: str | None = None
    conversation_id: str | None = None
    parent_id: UUID | None = None
    step: str | None = None
    nested: bool = False
    """Sub-runs too."""


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    filters = Filters.parse(filled(request), "The filter")
    runs = visibility.runs(caller).filter(**filters.model_dump(exclude={"nested"}, exclude_none=True))
    if filters.status and filters.status not in FINAL:
        runs = runs.filter(finished_at=None)  # implied, but it lets the index of unfinished runs serve
    if not (filters.nested or filters.parent_id):
        runs = runs.filter(parent_id=None)
    page = page_of(
        request, runs.defer("input", "output"), ["position"] if filters.parent_id else ["-created_at", "-id"]
    )
    return render(
        request, "runs", "Runs", page=page, filters=filters, statuses=list(Status), namespaces=namespaces(caller)
    )
