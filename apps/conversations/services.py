"""These functions open conversations and send messages to them for a user."""

from collections.abc import Mapping, Sequence
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from apps.accounts import audit
from apps.conversations.models import Conversation
from apps.conversations.store import PostgresConversations
from apps.registry import catalogs
from apps.runs import erasure, visibility
from apps.runs.models import Run, Stream
from apps.runs.runtime import engine
from ctxmesh.engine import runs
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.conversations.executor import IfBusy, TurnExecutor, new_conversation
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import not_found
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

store = PostgresConversations()
executor = TurnExecutor(store, settings.HISTORY_MESSAGES)


def conversations(caller: Caller) -> QuerySet[Conversation]:
    return Conversation.objects.filter(visibility.visible_to(caller))


def get(caller: Caller, conversation_id: UUID) -> Conversation:
    if found := conversations(caller).filter(id=conversation_id).first():
        return found
    raise not_found("The conversation")


@transaction.atomic
def create(
    caller: Caller,
    namespace: str,
    agent: str | None = None,
    team: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Conversation:
    caller.require(namespace, "run")
    conversation = new_conversation(engine.new_id(), catalogs.current(namespace), caller, agent, team)
    conversation.labels.update(labels or {})
    Stream.objects.create(id=conversation.id, namespace=namespace, conversation_owner_id=caller.user_id)
    store.save(conversation)
    return get(caller, conversation.id)


def send(
    caller: Caller,
    conversation_id: UUID,
    input: Json,
    if_busy: IfBusy = "enqueue",
    scopes: Sequence[str] | None = None,
    traceparent: str = "",
    labels: Mapping[str, str] | None = None,
) -> Run:
    conversation = get(caller, conversation_id)
    caller.require(conversation.namespace, "run")
    terms = StartRequest(caller, conversation.namespace, scopes, traceparent, str(conversation.id), labels)

    def action(uow: UnitOfWork) -> runs.Run:
        run = executor.send(uow, terms, input, if_busy)
        if caller.user_id != conversation.user_id:
            detail = {"owner": conversation.username}
            uow.writes.append(audit.entry(caller, "send", conversation.namespace, f"Run/{run.id}", detail).save)
        return run

    return Run.of(engine.on_stream(conversation.id, action))


def erase(caller: Caller, conversation_id: UUID) -> None:
    caller.require(get(caller, conversation_id).namespace, "run")
    erasure.erase(caller, conversation_id)
