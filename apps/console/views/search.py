"""This view finds a run or a conversation by its id, runs by a label, a team or a user, and a resource by its name."""

from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import sections
from apps.console.listing import without_payloads
from apps.console.pages import render
from apps.console.views.runs import Filters
from apps.console.visitors import readable
from apps.conversations.services import conversations
from apps.registry.models import model_of
from apps.runs import visibility
from apps.runs.filters import NEWEST_FIRST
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
    return render(request, "search", "Search", text=text, found=found, run_lists=_run_lists(caller, text))


def _run_lists(caller: Caller, text: str) -> list[dict[str, Any]]:
    lists = []
    for title, query in (("labelled", {"label": [text]}), ("of the team", {"team": text}), ("for", {"user": text})):
        runs = Filters.parse(query, "The search").narrow(visibility.runs(caller), roots_only=True)
        if newest := list(without_payloads(runs).order_by(*NEWEST_FIRST)[:MAX_RESULTS_PER_KIND]):
            lists.append({"title": title, "runs": newest, "query": urlencode(query, doseq=True)})
    return lists


def _as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None
