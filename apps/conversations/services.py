"""What a user can do with conversations."""

from collections.abc import Sequence
from typing import Literal
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts import audit
from apps.conversations import turns
from apps.conversations.models import Conversation
from apps.registry import catalogs
from apps.runs import ids, starting, visibility
from apps.runs.brief import Principal
from apps.runs.engine import locking, transitions
from apps.runs.engine.outcomes import Draft, cancelled
from apps.runs.models import Run, Stream
from apps.runs.starting import Order
from ctxmesh.errors import Refusal, not_found
from ctxmesh.failures import WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.team import TeamSpec

IfBusy = Literal["enqueue", "reject", "interrupt"]


def conversations(caller: Caller) -> QuerySet[Conversation]:
    return Conversation.objects.filter(visibility.visible_to(caller))


def get(caller: Caller, conversation_id: UUID) -> Conversation:
    if found := conversations(caller).filter(id=conversation_id).first():
        return found
    raise not_found("The conversation")


@transaction.atomic
def create(caller: Caller, namespace: str, agent: str | None = None, team: str | None = None) -> Conversation:
    caller.require(namespace, "run")
    catalog = catalogs.current(namespace)
    agent = starting.first_agent(catalog, caller, agent, team)
    if catalog.all(AgentSpec)[agent].external:
        raise Refusal(422, "external_target", f"{agent!r} is external: it takes delegations, not conversations.")
    stream = Stream.objects.create(id=ids.new_id(), namespace=namespace, conversation_owner_id=caller.user_id)
    return Conversation.objects.create(
        id=stream.id,
        namespace=namespace,
        user_id=caller.user_id,
        username=caller.username,
        scopes=list(caller.scopes),
        team=team or catalog.team_supervised_by(agent),
        active_agent=agent,
        active_seat=agent,
    )


def send(
    caller: Caller,
    conversation_id: UUID,
    input: Json,
    if_busy: IfBusy = "enqueue",
    scopes: Sequence[str] | None = None,
    traceparent: str = "",
) -> Run:
    conversation = get(caller, conversation_id)
    caller.require(conversation.namespace, "run")
    with locking.locked_stream(conversation.id) as tree:
        conversation.refresh_from_db()
        if not tree.catalog.get(TeamSpec, conversation.team or ""):
            starting.first_agent(tree.catalog, caller, conversation.active_agent, team=None)
        if conversation.current_run_id and if_busy == "reject":
            raise Refusal(409, "conversation_busy", "The conversation is still answering an earlier message.")
        if conversation.current_run_id and if_busy == "interrupt":
            for each in (*turns.held(tree), tree.get(conversation.current_run_id)):
                transitions.apply(tree, each, cancelled("A newer message interrupted it."))
            conversation.refresh_from_db()
        order = Order(caller, conversation.namespace, scopes, traceparent, str(conversation.id))
        run = starting.admit(tree, order, Draft("agent", turns.EXECUTOR, input))
        if caller.user_id != conversation.user_id:
            shared = [scope for scope in run.brief["scopes"] if scope in conversation.scopes]
            run.brief["owner"] = Principal(user_id=conversation.user_id, username=conversation.username, scopes=shared)
            audit.record(caller, "send", conversation.namespace, f"Run/{run.id}", {"owner": conversation.username})
        if conversation.current_run_id:
            transitions.hold(tree, run, WaitReason.TURN.because("An earlier message is still being answered."))
        else:
            turns.start(tree, conversation, run)
    return run
