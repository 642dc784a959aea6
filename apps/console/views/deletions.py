"""This view asks before a resource is deleted, and names what would break."""

from django.http import HttpRequest, HttpResponse

from apps.console.pages import render
from apps.console.sections import Section
from apps.registry import resources
from ctxmesh.roles import Caller


def show(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "edit")
    row = resources.find(section.kind, namespace, name)
    return render(request, "deletion", f"Delete {name}", section=section, row=row, broken=resources.broken_without(row))
