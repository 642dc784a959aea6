"""This view lists runs."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from pydantic import Field

from apps.console.listing import filled, page_of, without_payloads
from apps.console.pages import render
from apps.console.visitors import namespaces
from apps.runs import visibility
from apps.runs.filters import NEWEST_FIRST, RunFilters
from ctxmesh.failures import Status
from ctxmesh.roles import Caller
from ctxmesh.specs.text import MAX_RUN_LABELS


class Filters(RunFilters):
    label: list[str] = Field([], max_length=MAX_RUN_LABELS)
    """Here a value alone will do."""
    parent_id: UUID | None = None
    step: str | None = None
    nested: bool = False
    """Whether to list sub-runs too."""


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    labels = [each.strip() for each in request.GET.getlist("label") if each.strip()]
    filters = Filters.parse({**filled(request), "label": labels}, "The filter")
    runs = filters.narrow(visibility.runs(caller), roots_only=not (filters.nested or filters.parent_id))
    runs = runs.filter(**filters.model_dump(include={"parent_id", "step"}, exclude_none=True))
    page = page_of(request, without_payloads(runs), ["position"] if filters.parent_id else NEWEST_FIRST)
    return render(
        request, "runs", "Runs", page=page, filters=filters, statuses=list(Status), namespaces=namespaces(caller)
    )
