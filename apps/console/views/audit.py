"""This view lists the audit log."""

from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from apps.accounts.models import AuditEntry
from apps.console import filters, sections
from apps.console.filters import Filter, FilterBar
from apps.console.listing import page_of
from apps.console.names import Names, Pasted
from apps.console.pages import render
from apps.runs.models import Run
from ctxmesh.roles import Caller

MAX_ENTRIES_FOR_ACTIONS = 2000
"""The actions that the filter suggests are those of this many of the latest entries."""


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    entries = AuditEntry.objects.filter(_visible_to(caller))
    bar = FilterBar(request, entries, _filters(caller, entries))
    page = page_of(request, bar.rows, ["-id"])
    named = [entry.target.removeprefix("Run/") for entry in page.rows if entry.target.startswith("Run/")]
    stored_runs = set(map(str, Run.objects.filter(id__in=named).values_list("id", flat=True)))
    rows = [(entry, _link(entry, stored_runs)) for entry in page.rows]
    return render(request, "audit", "Audit log", page=page, rows=rows, bar=bar)


def _filters(caller: Caller, entries: QuerySet[AuditEntry]) -> list[Filter]:
    def by_user(names: list[str]) -> Q:
        return Q(username__in=[""] if names == ["the server"] else names)

    def by_target(text: str) -> Q:
        if entries.filter(target=text).exists():
            return Q(target=text)
        pasted = Pasted.read(text)
        in_namespace = Q(namespace=pasted.namespace, target__icontains=pasted.name) if pasted.namespace else Q()
        return Q(target__icontains=text) | in_namespace

    actions = sorted(set(entries.order_by("-id").values_list("action", flat=True)[:MAX_ENTRIES_FOR_ACTIONS]))
    return [
        filters.by_namespace(caller),
        filters.by_name("username", "User", Names.of_users(caller), by_user),
        Filter("action", "Action", lambda text: Q(action__icontains=text), options=[(each, each) for each in actions]),
        Filter("target", "Target", by_target),
        *filters.by_creation("at"),
    ]


def _visible_to(caller: Caller) -> Q:
    """Return a filter for the entries that a user may see: all of a namespace for its viewers and editors, and their
    own for its runners.
    """
    if caller.is_superuser:
        return Q()
    wholly = [namespace for namespace in caller.roles if caller.can_see_all(namespace)]
    return Q(namespace__in=wholly) | Q(namespace__in=["", *caller.roles], username=caller.username)


def _link(entry: AuditEntry, stored_runs: set[str]) -> str | None:
    kind, _, name = entry.target.partition("/")
    if kind == "Run":
        return reverse("admin:run", args=[name]) if name in stored_runs else None
    section = sections.BY_KIND.get(kind)
    page = "history" if entry.action == "delete" else "resource"
    return section.url_of(entry.namespace, name, page) if section else None
