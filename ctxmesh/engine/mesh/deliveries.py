"""This module delivers asynchronous messages, each as a root run in its sender's stream, which makes it durable.

The transaction that ends a failed delivery also starts the next one, or writes the dead letter. At no moment is a
message in neither place.
"""

from collections.abc import Callable
from dataclasses import replace

from ctxmesh import outages
from ctxmesh.engine import budgets, transitions
from ctxmesh.engine.agent_requests import AgentContext, for_agent
from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.mesh import guards
from ctxmesh.engine.mesh.headers import carried_by, party
from ctxmesh.engine.mesh.senders import Sender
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

    def __init__(self, first_pause: float = 1, keep: Callable[[UnitOfWork, Run], None] | None = None) -> None:
        """`keep` stores the dead letter of a message's last delivery."""
        self._first_pause, self._keep = first_pause, keep

    def ended(self, uow: UnitOfWork, run: Run) -> None:
        super().ended(uow, run)
        if run.status == Status.SUCCEEDED:
            return
        failures, registry = run.context["retry"] + 1, run.context["registry"]
        # A cancel is a person's wish, so the message is kept but not tried again.
        if failures < guards.of(uow.catalog, registry).max_deliveries and run.status != Status.CANCELLED:
            pause = outages.backoff(failures, self._first_pause, MAX_PAUSE_SECONDS, uow.env.random.random())
            again(uow, run, registry, failures, pause)
            return
        if self._keep:
            self._keep(uow, run)
        uow.emit(run, "dead_letter", {"messageId": headers_of(run).message_id, "deliveries": failures})


def accept(sender: Sender, payload: Json, key: str | None) -> Run:
    """Check, screen and charge a message, and return its first delivery. `key` is its `Idempotency-Key`."""
    uow, receiver, operation = sender.uow, sender.receiver(), sender.operation_id(payload, key)
    payload = sender.screen(sender.name, "output", payload)
    budgets.require_room_in_tenant(uow)
    headers, registry = sender.spend_hop(receiver), uow.catalog.registry_of(receiver) or ""
    carried = RunContext(path=list(sender.actor.path), scopes=sender.scopes, registry=registry, retry=0)
    carried["operation"] = operation
    delivery = _deliver(uow, sender.run, headers, payload, carried)
    sender.note_allowed(headers, deliveryRunId=str(delivery.id))
    return delivery


def again(uow: UnitOfWork, last: Run, registry: str, failures: int = 0, pause: float = 0) -> Run:
    """Deliver once more what `last` failed to."""
    assert last.sender_id
    carried = RunContext(path=last.context["path"], scopes=last.context["scopes"], registry=registry, retry=failures)
    carried["retry_of"], carried["operation"] = str(last.id), last.operation_id
    return _deliver(uow, uow.get(last.sender_id), headers_of(last), uow.payload(last.id, "input"), carried, pause)


def headers_of(delivery: Run) -> MessageHeaders:
    headers = carried_by(delivery)
    assert headers
    return headers


def _deliver(
    uow: UnitOfWork, sent_by: Run, headers: MessageHeaders, payload: Json, carried: RunContext, pause: float = 0
) -> Run:
    request = for_agent(uow.catalog, party(uow.catalog, headers.receiver_agent_id).name, payload)
    context = carried | AgentContext(
        message_id=headers.message_id,
        message_headers=headers.as_json(),
        parent_span=sent_by.span_id,
        trace_flags=sent_by.context.get("trace_flags", "01"),
    )
    origin = Origin(
        sent_by.user_id, sent_by.username, context, sent_by.trace_id, sent_by.conversation_id, sender_id=sent_by.id
    )
    delivery = transitions.create_root(uow, replace(request, executor=EXECUTOR), origin)
    transitions.release(uow, delivery, pause, WaitReason.RETRY.because("The last delivery of its message failed."))
    return delivery
