"""This view lists runs."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse

from apps.console.listing import filled, page_of, without_payloads
from apps.console.pages import render
from apps.console.visitors import namespaces
from apps.runs import visibility
from apps.runs.filters import RunFilters
from ctxmesh.failures import Status
from ctxmesh.roles import Caller


class Filters(RunFilters):
    parent_id: UUID | None = None
    step: str | None = None
    nested: bool = False
    """Whether to list sub-runs too."""


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    filters = Filters.parse(filled(request), "The filter")
    runs = filters.narrow(visibility.runs(caller), roots_only=not (filters.nested or filters.parent_id))
    page = page_of(request, without_payloads(runs), ["position"] if filters.parent_id else ["-created_at", "-id"])
    return render(
        request, "runs", "Runs", page=page, filters=filters, statuses=list(Status), namespaces=namespaces(caller)
    )
