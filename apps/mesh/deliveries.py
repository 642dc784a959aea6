"""This module accepts an asynchronous message from a launcher, once for each `Idempotency-Key`."""

from apps.mesh import senders
from apps.mesh.senders import HopRequest, TokenHolder
from apps.runs import idempotency
from apps.runs.models import Run
from ctxmesh.engine.mesh import deliveries
from ctxmesh.engine.mesh.senders import parse_payload


def send(request: HopRequest, body: bytes, key: str | None) -> str:
    """Accept a message, and return its id. A repeat of a key, by one agent for one user, is no new message or hop."""

    def action(sender: TokenHolder) -> str:
        payload, owner = parse_payload(body), [sender.claims["aud"], sender.run.user_id]
        delivery = idempotency.once(
            owner, key, [sender.target, payload], lambda: Run.of(deliveries.accept(sender, payload, key))
        )
        return str(delivery.context["message_id"])

    return senders.send(request, action)
