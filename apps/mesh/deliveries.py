"""Asynchronous messages. Each delivery is a root run in its sender's stream, so the engine is what makes it durable.

The transaction that ends a failed delivery also starts the next one, or writes the dead letter. At no moment is a
message in neither place.
"""

import random
from dataclasses import replace

from django.conf import settings

from apps.agents import drafts, envelopes
from apps.agents.executor import AgentExecutor
from apps.mesh import guards, senders
from apps.mesh.models import DeadLetter
from apps.mesh.senders import HopRequest, Sender
from apps.runs import idempotency
from apps.runs.brief import Brief
from apps.runs.engine import births, budgets, transitions
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.envelope import MessageHeaders
from ctxmesh.errors import Refusal
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json

EXECUTOR = "delivery"
MAX_PAUSE = 300


class DeliveryExecutor(AgentExecutor):
    def ended(self, tree: Tree, run: Run) -> None:
        super().ended(tree, run)
        if run.status == Status.SUCCEEDED:
            return
        failures = run.brief["retry"] + 1
        # A cancel is a person's wish, so the message is kept but not tried again.
        if failures < guards.of(tree.catalog, run.brief["registry"]).max_deliveries and run.status != Status.CANCELLED:
            again(tree, run, run.brief["registry"], failures)
        else:
            _bury(tree, run, failures)


def send(attempt: HopRequest, body: bytes, key: str | None) -> str:
    """The message's id. A repeat of a key, by the same agent for the same user, is no new message and costs no hop."""
    with senders.sending(attempt) as sender:
        payload = senders.parse_payload(body)
        owner = [sender.claims["aud"], sender.run.user_id]
        delivery = idempotency.once(owner, key, [sender.target, payload], lambda: _accept(sender, payload))
    return postmark_of(delivery).message_id


def again(tree: Tree, last: Run, registry: str, failures: int = 0) -> Run:
    """Deliver once more what `last` failed to."""
    assert last.sender_id
    carried = Brief(path=last.brief["path"], scopes=last.brief["scopes"], registry=registry, retry=failures)
    return _deliver(tree, tree.get(last.sender_id), postmark_of(last), tree.read(last.id, "input"), carried)


def require_room(tree: Tree) -> None:
    if (quota := budgets.active_runs(tree.catalog)) and quota.left < 1:
        raise Refusal(429, quota.code, quota.message, retry_after=1)


def postmark_of(delivery: Run) -> MessageHeaders:
    postmark = envelopes.carried_by(delivery)
    assert postmark
    return postmark


def pause(failures: int) -> float:
    """Before the delivery that follows so many failures."""
    doubled = float(settings.REDELIVERY_SECONDS) * 2.0 ** (failures - 1) if failures else 0
    return min(doubled, MAX_PAUSE) * random.uniform(0.75, 1.25)


def _accept(sender: Sender, payload: Json) -> Run:
    tree, receiver = sender.tree, sender.receiver()
    payload = sender.screen(sender.name, "output", payload)
    require_room(tree)
    postmark = sender.spend_hop(receiver)
    carried = Brief(path=sender.path, scopes=sender.scopes, registry=tree.catalog.registry_of(receiver) or "", retry=0)
    delivery = _deliver(tree, sender.run, postmark, payload, carried)
    sender.note_allowed(postmark, deliveryRunId=str(delivery.id))
    return delivery


def _deliver(tree: Tree, sent_by: Run, postmark: MessageHeaders, payload: Json, carried: Brief) -> Run:
    draft = drafts.for_agent(tree.catalog, envelopes.party(tree.catalog, postmark.receiver_agent_id).name, payload)
    trace = Brief(parent_span=sent_by.span_id, trace_flags=sent_by.brief.get("trace_flags", "01"))
    brief = carried | trace | Brief(postmark=postmark.as_json())
    origin = births.Origin(
        sent_by.user_id, sent_by.username, brief, sent_by.trace_id, sent_by.conversation_id, sender_id=sent_by.id
    )
    delivery = births.root(tree, replace(draft, executor=EXECUTOR), origin)
    transitions.release(tree, delivery, pause(carried["retry"]))
    return delivery


def _bury(tree: Tree, run: Run, failures: int) -> None:
    postmark = postmark_of(run)
    DeadLetter.objects.create(
        id=postmark.message_id,
        namespace=run.namespace,
        registry=run.brief["registry"],
        sender=run.brief["path"][-1],
        receiver=run.label,
        user_id=run.user_id,
        stream_id=run.stream_id,
        run_id=run.id,
        deliveries=failures,
        envelope=postmark.as_json(),
        payload=tree.read(run.id, "input"),
        error=run.error,
        created_at=tree.now,
    )
    tree.emit(run, "dead_letter", {"messageId": postmark.message_id, "deliveries": failures})
