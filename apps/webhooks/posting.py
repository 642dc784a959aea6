"""This module makes one attempt at a delivery: a request that is signed as Standard Webhooks specifies."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, NamedTuple

from django.utils import timezone
from standardwebhooks.webhooks import EmptyWebhookSecretError
from standardwebhooks.webhooks import Webhook as Signer
from yarl import URL

from apps.agents import credentials, http
from apps.runs.models import Run
from apps.webhooks.models import WebhookDelivery
from ctxmesh import dialing, jsontext, outages
from ctxmesh.engine.runs import timestamp
from ctxmesh.failures import Status
from ctxmesh.specs.registry import Webhook

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15


class Failure(NamedTuple):
    message: str
    """It is shown to users, so it quotes neither a secret nor the receiver's reply."""
    retry_after: float | None = None


class UnusableSecret(Exception):
    """A webhook's secret is missing or malformed. The message says so without quoting it."""


def attempt(delivery: WebhookDelivery, webhook: Webhook) -> Coroutine[Any, Any, Failure | None]:
    """Load and sign the request on this thread. What it returns sends that, on the event loop."""
    signers = _signers(delivery.namespace, webhook.secret_ref)
    body, message_id, now = _body(delivery), f"msg_{delivery.id.hex}", timezone.now()
    headers = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signer.sign(message_id, now, body) for signer in signers),
    }
    return _post(webhook.url, headers, body)


def _signers(namespace: str, name: str) -> list[Signer]:
    """Return a signer for each secret in the file. It holds two while one takes the other's place."""
    file = f"$CTXMESH_SECRETS_DIR/{namespace}/{name}"
    if (secrets := credentials.read(namespace, name)) is None:
        raise UnusableSecret(f"The worker finds no secret in {file}.")
    try:
        return [Signer(secret) for secret in secrets.split()]
    except (ValueError, EmptyWebhookSecretError):
        raise UnusableSecret(f"The secret in {file} should be whsec_ followed by base64.") from None


def _body(delivery: WebhookDelivery) -> bytes:
    run = {key: value for key, value in delivery.run.items() if key != "input"}
    if run["status"] == Status.SUCCEEDED:  # an output can be large, and never changes, so the outbox has no copy
        run["output"] = Run.objects.values_list("output", flat=True).get(id=delivery.run_id)
    return jsontext.dumps({"type": delivery.type, "timestamp": timestamp(delivery.created_at), "data": run})


async def _post(url: str, headers: dict[str, str], body: bytes) -> Failure | None:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reply = await dialing.post(http.session(), "the receiver", URL(url), headers, body)
    except TimeoutError:
        return Failure(f"The receiver did not answer within {TIMEOUT_SECONDS} s.")
    except dialing.NoReply as error:
        return Failure(error.message[0].upper() + error.message[1:])
    except Exception:
        if http.session().closed:
            return Failure("The worker stopped before it had sent this.")
        logger.exception("The webhook %s could not be sent", headers["webhook-id"])
        return Failure("The platform failed while it sent this. Its log has the cause.")
    if 200 <= reply.status < 300:
        return None
    return Failure(
        f"The receiver answered with the HTTP status {reply.status}.", outages.retry_after(reply.retry_after)
    )
