"""This view lists the audit log."""

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from apps.accounts.models import AuditEntry
from apps.console import sections
from apps.console.listing import filled, page_of
from apps.console.pages import render
from apps.console.visitors import namespaces
from apps.runs.models import Run
from ctxmesh.roles import Caller

_FILTERS = ("namespace", "username", "action", "target")


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    filters = {name: value for name, value in filled(request).items() if name in _FILTERS}
    page = page_of(request, AuditEntry.objects.filter(_visible_to(caller), **filters), ["-id"])
    named = [entry.target.removeprefix("Run/") for entry in page.rows if entry.target.startswith("Run/")]
    stored_runs = set(map(str, Run.objects.filter(id__in=named).values_list("id", flat=True)))
    rows = [(entry, _link(entry, stored_runs)) for entry in page.rows]
    return render(request, "audit", "Audit log", page=page, rows=rows, namespaces=namespaces(caller))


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
