"""This view lists the audit log."""

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from apps.accounts.models import AuditEntry
from apps.console import sections
from apps.console.listing import filled, page_of
from apps.console.pages import render
from apps.console.visitors import namespaces
from ctxmesh.roles import Caller

_FILTERS = ("namespace", "username", "action", "target")


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    filters = {name: value for name, value in filled(request).items() if name in _FILTERS}
    page = page_of(request, AuditEntry.objects.filter(_visible_to(caller), **filters), ["-id"])
    rows = [(entry, _link(entry)) for entry in page.rows]
    return render(request, "audit", "Audit log", page=page, rows=rows, namespaces=namespaces(caller))


def _visible_to(caller: Caller) -> Q:
    """Return a filter for the entries that a user may see: all of a namespace for its viewers and editors, and their
    own for its runners.
    """
    if caller.is_superuser:
        return Q()
    wholly = [namespace for namespace in caller.roles if caller.can_see_all(namespace)]
    return Q(namespace__in=wholly) | Q(namespace__in=["", *caller.roles], username=caller.username)


def _link(entry: AuditEntry) -> str | None:
    kind, _, name = entry.target.partition("/")
    if kind == "Run":
        return reverse("admin:run", args=[name])
    section = sections.BY_KIND.get(kind)
    page = "history" if entry.action == "delete" else "resource"
    return section.url_of(entry.namespace, name, page) if section else None
