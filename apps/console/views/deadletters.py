"""These views list, redrive and discard the messages that could not be delivered."""

from uuid import UUID

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import filters
from apps.console.filters import FilterBar
from apps.console.listing import filled, page_of
from apps.console.names import Names
from apps.console.pages import render
from apps.mesh import deadletters
from ctxmesh.resources import kinds
from ctxmesh.roles import Caller


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    namespace = filled(request).get("namespace", "")
    offered = [
        filters.by_namespace(caller),
        filters.by_name("registry", "Registry", Names.of_kind(caller, kinds.REGISTRY, namespace), "registry"),
        filters.by_name("agent", "Agent", Names.of_kind(caller, kinds.AGENT, namespace), _from_or_to),
        filters.by_id(),
        *filters.by_creation(),
    ]
    bar = FilterBar(request, deadletters.visible(caller).defer("payload", "envelope"), offered)
    page = page_of(request, bar.rows, ["-created_at", "-id"])
    return render(request, "dead_letters", "Dead letters", page=page, bar=bar)


def _from_or_to(agents: list[str]) -> Q:
    return Q(sender__in=agents) | Q(receiver__in=agents)


def show(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    letter = deadletters.find(deadletters.visible(caller), id)
    title = f"{letter.sender} to {letter.receiver}"
    return render(request, "dead_letter", title, letter=letter, can_control=caller.can_run(letter.namespace))


def redrive(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    run = deadletters.redrive(caller, deadletters.find(deadletters.visible(caller), id))
    messages.success(request, "This run delivers the message again.")
    return redirect("admin:run", run.id)


def discard(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    deadletters.discard(caller, deadletters.find(deadletters.visible(caller), id))
    messages.success(request, "The message is discarded.")
    return redirect("admin:dead_letters")
