"""This module delivers asynchronous messages. Each delivery is a root run in its sender's stream, so the engine is what
makes it durable.

The transaction that ends a failed delivery also starts the next one, or writes the dead letter. At no moment is a
message in neither place.
"""

from dataclasses import replace

from django.conf import settings

from apps.agents import envelopes
from apps.mesh import guards, senders
from apps.mesh.models import DeadLetter
from apps.mesh.senders import HopRequest, Sender
from apps.runs import idempotency, models
from ctxmesh import outages
from ctxmesh.engine import budgets, transitions
from ctxmesh.engine.agent_requests import AgentContext, for_agent
from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.outcomes import Origin
from ctxmesh.engine.runs import Run, RunContext
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.envelope import MessageHeaders
from ctxmesh.failures import Status, WaitReason
from ctxmesh.jsontext import Json

EXECUTOR = "delivery"
MAX_PAUSE_SECONDS = 300


class DeliveryExecutor(AgentExecutor):
    """The executor of a run that delivers a message. A failure starts the next delivery, or leaves a dead letter."""

    def ended(self, uow: UnitOfWork, run: Run) -> None:
        super().ended(uow, run)
        if run.status == Status.SUCCEEDED:
            return
        failures, registry = run.context["retry"] + 1, run.context["registry"]
        # A cancel is a person's wish, so the message is kept but not tried again.
        if failures < guards.of(uow.catalog, registry).max_deliveries and run.status != Status.CANCELLED:
            again(uow, run, registry, failures)
        else:
            _keep_as_dead_letter(uow, run, failures)


def send(request: HopRequest, body: bytes, key: str | None) -> str:
    """Accept a message, and return its id. A repeat of a key, by one agent for one user, is no new message or hop."""

    def action(sender: Sender) -> str:
        payload, owner = senders.parse_payload(body), [sender.claims["aud"], sender.run.user_id]
        delivery = idempotency.once(owner, key, [sender.target, payload], lambda: _accept(sender, payload))
        return str(delivery.context["message_id"])

    return senders.send(request, action)


def again(uow: UnitOfWork, last: Run, registry: str, failures: int = 0) -> Run:
    """Deliver once more what `last` failed to."""
    assert last.sender_id
    carried = RunContext(path=last.context["path"], scopes=last.context["scopes"], registry=registry, retry=failures)
    carried["retry_of"] = str(last.id)
    return _deliver(uow, uow.get(last.sender_id), headers_of(last), uow.payload(last.id, "input"), carried)


def headers_of(delivery: Run) -> MessageHeaders:
    headers = envelopes.carried_by(delivery)
    assert headers
    return headers


def _accept(sender: Sender, payload: Json) -> models.Run:
    uow, receiver = sender.uow, sender.receiver()
    payload = sender.screen(sender.name, "output", payload)
    budgets.require_room_in_tenant(uow)
    headers, registry = sender.spend_hop(receiver), uow.catalog.registry_of(receiver) or ""
    carried = RunContext(path=sender.path, scopes=sender.scopes, registry=registry, retry=0)
    delivery = _deliver(uow, sender.run, headers, payload, carried)
    sender.note_allowed(headers, deliveryRunId=str(delivery.id))
    return models.Run.of(delivery)


def _deliver(uow: UnitOfWork, sent_by: Run, headers: MessageHeaders, payload: Json, carried: RunContext) -> Run:
    request = for_agent(uow.catalog, envelopes.party(uow.catalog, headers.receiver_agent_id).name, payload)
    context = carried | AgentContext(
        message_id=headers.message_id,
        message_headers=headers.as_json(),
        parent_span=sent_by.span_id,
        trace_flags=sent_by.context.get("trace_flags", "01"),
    )
    origin = Origin(
        sent_by.user_id, sent_by.username, context, sent_by.trace_id, sent_by.conversation_id, sender_id=sent_by.id
    )
    delivery, failures = transitions.create_root(uow, replace(request, executor=EXECUTOR), origin), carried["retry"]
    pause = failures and outages.backoff(
        failures, settings.REDELIVERY_SECONDS, MAX_PAUSE_SECONDS, uow.env.random.random()
    )
    transitions.release(uow, delivery, pause, WaitReason.RETRY.because("The last delivery of its message failed."))
    return delivery


def _keep_as_dead_letter(uow: UnitOfWork, run: Run, failures: int) -> None:
    headers = headers_of(run)
    letter = DeadLetter(
        id=headers.message_id,
        namespace=run.namespace,
        registry=run.context["registry"],
        sender=run.context["path"][-1],
        receiver=run.label,
        user_id=run.user_id,
        stream_id=run.stream_id,
        run_id=run.id,
        deliveries=failures,
        envelope=headers.as_json(),
        payload=uow.payload(run.id, "input"),
        error=run.error,
        created_at=uow.now,
    )
    uow.writes.append(letter.save)
    uow.emit(run, "dead_letter", {"messageId": headers.message_id, "deliveries": failures})
