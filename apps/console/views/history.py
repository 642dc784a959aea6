"""These views show a resource's revisions, each with what it changed, and roll back to one."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import conflicts, diffs
from apps.console.listing import page_of
from apps.console.pages import render
from apps.console.sections import Section
from apps.registry import resources, revisions
from apps.registry.models import Origin, rows_of
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller


def index(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "read")
    history = revisions.of(section.kind, namespace, name)
    page = page_of(request, history.defer("manifest"), ["-number"])
    number = _number(request.GET["revision"]) if "revision" in request.GET else None
    latest = history[0]
    shown = revisions.find(history, number) if number else latest
    before = history.filter(number__lt=shown.number).first()
    row = rows_of(section.kind, namespace).filter(name=name).first()
    can_edit = caller.can_edit(namespace) and (row is None or row.origin == Origin.API)
    return render(
        request,
        "history",
        f"History of {name}",
        section=section,
        row=row,
        page=page,
        latest=latest,
        shown=shown,
        lines=diffs.lines(before and before.manifest, shown.manifest),
        can_roll_back=can_edit and shown.manifest and (row is None or row.revision != shown.number),
        rollback_url=section.url_of(namespace, name, "rollback"),
    )


def roll_back(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "edit")
    number = _number(request.POST.get("to", ""))
    with conflicts.unless_changed(section.kind, namespace, name, request.POST.get("seen")):
        applied = resources.roll_back(caller, section.kind, namespace, name, number)
    outcome = "was already" if applied.change == "unchanged" else "is again"
    messages.success(request, f"The {section.noun} {name} {outcome} as it was at revision {number}.")
    return redirect(section.url_of(namespace, name))


def _number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise Refusal(422, "invalid", "A revision is a number.")
    return int(text)
