"""This view finds a run or a conversation by its id, and a resource by its name."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import sections
from apps.console.pages import render
from apps.console.visitors import readable
from apps.conversations.services import conversations
from apps.registry.models import model_of
from apps.runs import visibility
from ctxmesh.roles import Caller

MAX_RESULTS_PER_KIND = 20


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    text = request.GET.get("q", "").strip()
    if id := _as_id(text):
        for page, rows in (("run", visibility.runs(caller)), ("conversation", conversations(caller))):
            if rows.filter(id=id).exists():
                return redirect(f"admin:{page}", id)
    found = [
        row
        for section in sections.BY_KIND.values()
        for row in model_of(section.kind)
        ._default_manager.filter(readable(caller), name__contains=text.lower())
        .defer("spec")
        .order_by("namespace", "name")[:MAX_RESULTS_PER_KIND]
    ]
    return render(request, "search", "Search", text=text, found=found)


def _as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
