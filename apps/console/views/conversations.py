"""These views list and show conversations, and let a user take part in one."""

from collections import defaultdict
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import filters, sections
from apps.console.filters import FilterBar
from apps.console.listing import count, filled, page_of
from apps.console.names import Names
from apps.console.pages import render
from apps.console.sections import Section
from apps.console.views.approvals import questions
from apps.conversations import services
from apps.runs import idempotency, visibility
from apps.runs.models import Event, Run
from ctxmesh.errors import Refusal
from ctxmesh.failures import Status
from ctxmesh.resources import kinds
from ctxmesh.roles import Caller

PAGE_TURNS = 30
MAX_EVENTS = 500
MAX_QUESTIONS = 3
_ROUTING = ("delegation", "transfer", "route_error", "guardrail", "hop")


def index(request: HttpRequest, caller: Caller) -> HttpResponse:
    namespace = filled(request).get("namespace", "")
    offered = [
        filters.by_namespace(caller),
        filters.by_name("team", "Team", Names.of_kind(caller, kinds.TEAM, namespace), "team"),
        filters.by_name("agent", "Agent", Names.of_kind(caller, kinds.AGENT, namespace), "active_agent"),
        filters.by_name("username", "Owner", Names.of_users(caller), "username"),
        filters.by_id(),
        *filters.by_creation(),
    ]
    bar = FilterBar(request, services.conversations(caller), offered)
    page = page_of(request, bar.rows, ["-created_at", "-id"])
    return render(request, "conversations", "Conversations", page=page, bar=bar)


def show(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a conversation from its root runs, which hold what a transcript lacks: handoffs, failures, waiting turns."""
    conversation = services.get(caller, id)
    # Whoever sees a conversation sees all of its turns, also those that an editor sent, which run as the editor.
    roots = Run.objects.filter(visibility.STARTED_BY_A_PERSON, conversation_id=str(id), stream_id=id)
    page = page_of(request, roots.defer("output_schema", "reused"), ["-created_at", "-id"], PAGE_TURNS, Run.BYTES)
    turns = _in_order(page.rows)
    routing: dict[UUID, list[Event]] = defaultdict(list)
    events = Event.objects.filter(stream_id=id, root_id__in=[run.id for run in turns], type__in=_ROUTING)
    for event in events.order_by("-seq")[:MAX_EVENTS]:
        routing[event.root_id].insert(0, event)
    asking = visibility.runs(caller).filter(conversation_id=str(id), stream_id=id, status=Status.REQUIRES_ACTION)
    return render(
        request,
        "conversation",
        conversation.team or conversation.active_agent,
        conversation=conversation,
        page=page,
        turns=[(run, routing[run.id], visibility.can_see(caller, run.namespace, run.user_id)) for run in turns],
        questions=questions(caller, list(asking.order_by("ordinal")[:MAX_QUESTIONS])),
        question_count=count(asking),
        labels=conversation.labels.items(),
        can_erase=caller.can_run(conversation.namespace),
        can_send=caller.can_run(conversation.namespace) and caller.user_id == conversation.user_id,
    )


def _in_order(runs: list[Run]) -> list[Run]:
    """Sort turns oldest first, but with a handoff's successor before the messages that were queued meanwhile."""
    by_id, ordered = {run.id: run for run in runs}, []
    for first in sorted(runs, key=lambda run: run.ordinal):
        following: UUID | None = first.id
        while following and (run := by_id.pop(following, None)):
            ordered.append(run)
            following = run.handoff_to_id
    return ordered


def create(request: HttpRequest, caller: Caller, section: Section, namespace: str, name: str) -> HttpResponse:
    agent, team = (None, name) if section is sections.TEAMS else (name, None)
    return redirect("admin:conversation", services.create(caller, namespace, agent, team).id)


def send(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    caller.require(services.get(caller, id).namespace, "run")
    text, key = request.POST.get("text", ""), request.POST.get("once")
    try:
        idempotency.once(caller.user_id, key, [str(id), text], lambda: services.send(caller, id, text))
    except Refusal as refusal:  # even if its agent has gone, the conversation is there to go back to
        raise Refusal(refusal.status, "not_sent", f"Your message was not sent. {refusal.message}") from None
    return redirect("admin:conversation", id)


def erase(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    services.erase(caller, id)
    messages.success(request, "The conversation is erased.")
    return redirect("admin:conversations")
