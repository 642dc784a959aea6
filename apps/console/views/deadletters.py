"""These views list, redrive and discard the messages that could not be delivered."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console.listing import filled, page_of
from apps.console.pages import render
from apps.console.visitors import namespaces
from apps.mesh import deadletters
from ctxmesh.roles import Caller


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    filters = {name: value for name, value in filled(request).items() if name in ("namespace", "registry")}
    letters = deadletters.visible(caller).filter(**filters).defer("payload", "envelope")
    page = page_of(request, letters, ["-created_at", "-id"])
    return render(request, "dead_letters", "Dead letters", page=page, namespaces=namespaces(caller))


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
