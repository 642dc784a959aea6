"""This view lists runs."""

from functools import partial
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from pydantic import Field

from apps.console import filters, ids
from apps.console.filters import Filter, FilterBar
from apps.console.listing import filled, page_of, without_payloads
from apps.console.names import Names
from apps.console.pages import render
from apps.console.templatetags.console import status_words
from apps.runs import terms, visibility
from apps.runs.filters import NEWEST_FIRST, RunFilters
from apps.runs.models import Run, RunTerm
from ctxmesh.failures import Status
from ctxmesh.resources import kinds
from ctxmesh.roles import Caller
from ctxmesh.specs.text import MAX_RUN_LABELS

UNSUCCESSFUL = "unsuccessful"
_STATUSES = [
    *((each.value, status_words(each.value).capitalize()) for each in Status),
    (UNSUCCESSFUL, "Failed or expired"),
]


class _Filters(RunFilters):
    label: list[str] = Field([], max_length=MAX_RUN_LABELS)
    """Here a value alone will do."""
    id: str | None = None
    parent_id: UUID | None = None
    nested: bool = False
    """Whether to list sub-runs too."""


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    query = filled(request)
    namespace = query.get("namespace", "")
    offered = _filters(caller, namespace, is_below_a_run="parentId" in query)
    bar = FilterBar(request, partial(select, caller, namespace=namespace), offered)
    page = page_of(request, without_payloads(bar.rows), ["position"] if "parentId" in query else NEWEST_FIRST)
    return render(request, "runs", "Runs", page=page, bar=bar, is_live=query.keys().isdisjoint({"cursor", "id"}))


def _filters(caller: Caller, namespace: str, is_below_a_run: bool) -> list[Filter]:
    return [
        filters.by_namespace(caller),
        Filter("status", "Status", control="select", options=_STATUSES),
        filters.by_name("workflow", "Workflow", Names.of_kind(caller, kinds.WORKFLOW, namespace), "workflow"),
        filters.by_name("agent", "Agent", Names.of_kind(caller, kinds.AGENT, namespace), "agent"),
        Filter("team", "Team", options=Names.of_kind(caller, kinds.TEAM).suggestions()),
        Filter("user", "User", options=Names.of_users(caller).suggestions()),
        Filter("label", "Label", is_repeatable=True),
        Filter("id", "Id or trace"),
        *filters.by_creation("listed_at"),
        filters.by_time("finishedAfter", "Finished after", "finished_at__gt", is_offered=False),
        Filter(
            "finished",
            "Finished",
            control="select",
            options=[("true", "Finished"), ("false", "Unfinished")],
            is_offered=False,
        ),
        Filter("conversationId", "Conversation", is_offered=False),
        Filter("parentId", "Below the run", is_offered=False),
        Filter("step", "Step", lambda step: Q(step__iexact=step), is_offered=is_below_a_run),
        Filter("nested", "Sub-runs too", control="checkbox", is_offered=not is_below_a_run),
    ]


def select(caller: Caller, query: dict[str, Any], namespace: str = "") -> QuerySet[Run]:
    """Return the runs that match, to be ordered by `NEWEST_FIRST`.

    A team or a user may be named in part. `namespace` is where to look for the team's name.
    """
    query, runs = dict(query), visibility.runs(caller)
    if query.get("status") == UNSUCCESSFUL:
        runs, query["status"] = runs.filter(status__in=[Status.FAILED, Status.EXPIRED]), None
    if "user" in query:
        # Asked for first, so that the planner knows how common their runs are.
        users = User.objects.filter(username__in=Names.of_users(caller).like(query.pop("user"))[0])
        runs = runs.filter(user_id__in=list(users.values_list("id", flat=True)))
    if "team" in query:
        teams, in_namespace = Names.of_kind(caller, kinds.TEAM, namespace).like(query.pop("team"))
        runs = runs.filter(in_namespace)
        if len(teams) == 1:  # its term's index then gives the order too
            query["team"] = teams[0]
        else:
            runs = runs.filter(id__in=RunTerm.objects.filter(term__in=map(terms.team, teams)).values("run_id"))
    wanted = _Filters.parse(query, "The filter")
    if wanted.id:
        runs = runs.filter(id__in=ids.of_runs(visibility.runs(caller), wanted.id))
    if wanted.parent_id:
        runs = runs.filter(parent_id=wanted.parent_id)
    # The run that asks for an approval is often a nested one, whose root only waits.
    is_nested = wanted.nested or wanted.parent_id or wanted.id or wanted.status == Status.REQUIRES_ACTION
    return wanted.narrow(runs, roots_only=not is_nested)
