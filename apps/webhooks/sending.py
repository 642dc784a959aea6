"""A worker's sender of webhooks. It claims deliveries in PostgreSQL, and needs neither Redis nor a slot.

Each receiver has a share of its own, so one that is dead or slow holds up no other.
"""

import logging
import random
import time
from collections import Counter
from concurrent.futures import Future
from datetime import timedelta
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from apps.core import connections
from apps.core.prepared import execute
from apps.registry import catalogs
from apps.runs.models import Run
from apps.runs.queries import uuid_array
from apps.runs.worker import calls
from apps.webhooks import outbox, posting
from apps.webhooks.models import WebhookDelivery
from apps.webhooks.posting import Failure
from ctxmesh import outages
from ctxmesh.errors import Refusal
from ctxmesh.specs.registry import RegistrySpec, Webhook

logger = logging.getLogger(__name__)

POLL_SECONDS = 1
LEASE = timedelta(seconds=posting.TIMEOUT_SECONDS + 5)
RETRIED_FOR = timedelta(days=1)
FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1, 3600
MAX_IN_FLIGHT_PER_RECEIVER, MAX_IN_FLIGHT_PER_NAMESPACE = 8, 256
MAX_CLAIMED_AT_ONCE = 64
"""So many are loaded and signed well within their lease."""

# It hops from each receiver's earliest delivery to the next receiver's, so no backlog is ever read through.
_RECEIVERS_WITH_DUE_DELIVERIES = """
    WITH RECURSIVE earliest AS (
        (SELECT receiver, namespace, due_at FROM webhooks_webhookdelivery WHERE due_at IS NOT NULL
         ORDER BY receiver, due_at LIMIT 1)
        UNION ALL
        SELECT next.* FROM earliest, LATERAL (
            SELECT receiver, namespace, due_at FROM webhooks_webhookdelivery
            WHERE due_at IS NOT NULL AND receiver > earliest.receiver ORDER BY receiver, due_at LIMIT 1
        ) next
    )
    SELECT receiver, namespace FROM earliest WHERE due_at <= %s ORDER BY random()
"""
# Moving `due_at` on is the lease. If this worker dies, the delivery becomes due again by itself.
_CLAIM = """
    UPDATE webhooks_webhookdelivery SET attempts = attempts + 1, due_at = %(until)s WHERE id = ANY(ARRAY(
        SELECT due.id FROM unnest(%(receivers)s::uuid[], %(rooms)s::int[]) AS wanted (receiver, room), LATERAL (
            SELECT id FROM webhooks_webhookdelivery WHERE receiver = wanted.receiver AND due_at <= %(now)s
            ORDER BY due_at LIMIT wanted.room FOR NO KEY UPDATE SKIP LOCKED
        ) due
    ))
    RETURNING id
"""


class Sender:
    def __init__(self) -> None:
        self._in_flight: dict[Future[Failure | None], WebhookDelivery] = {}
        self._just_failed: list[tuple[float, WebhookDelivery]] = []
        """Each counts as in flight until its time, or a dead receiver's backlog would take all the CPU."""

    def run_once(self) -> None:
        """Record the attempts that have ended, start those that are due, and wait until there may be more to do."""
        outbox.changed.clear()
        with connections.borrowed():
            self._record_ended()
            claimed = self._claim()
            for delivery in claimed:
                self._start(delivery)
        if not claimed:
            outbox.changed.wait(POLL_SECONDS)

    def _claim(self) -> list[WebhookDelivery]:
        now, rooms = timezone.now(), Counter[UUID]()
        self._just_failed = [(until, each) for until, each in self._just_failed if until > time.monotonic()]
        held = [*self._in_flight.values(), *(each for _, each in self._just_failed)]
        by_receiver, by_namespace = Counter(each.receiver for each in held), Counter(each.namespace for each in held)
        for receiver, namespace in execute(_RECEIVERS_WITH_DUE_DELIVERIES, [now]).fetchall():
            room = min(
                MAX_IN_FLIGHT_PER_RECEIVER - by_receiver[receiver],
                MAX_IN_FLIGHT_PER_NAMESPACE - by_namespace[namespace],
                MAX_CLAIMED_AT_ONCE - rooms.total(),
            )
            if room > 0:
                rooms[receiver] = room
                by_namespace[namespace] += room
        if not rooms:
            return []
        params = {"receivers": uuid_array(rooms), "rooms": list(rooms.values()), "now": now, "until": now + LEASE}
        claimed = [each for (each,) in execute(_CLAIM, params)]
        return list(WebhookDelivery.objects.filter(id__in=claimed, due_at__isnull=False).order_by("created_at"))

    def _start(self, delivery: WebhookDelivery) -> None:
        catalog = catalogs.current(delivery.namespace)
        if (RegistrySpec, delivery.registry) in catalog.unreadable:
            return  # its lease runs out, and a newer worker takes it
        if (webhook := _webhook_of(catalog.get(RegistrySpec, delivery.registry), delivery)) is None:
            _abandon(delivery, "Its webhook has been removed, or does not ask for this event.")
            return
        try:
            future = calls.submit(posting.attempt(delivery, webhook))
        except (Run.DoesNotExist, Refusal):
            pass  # it has just been erased, and the delivery with it
        except posting.UnusableSecret as error:
            self._fail(delivery, Failure(str(error)))
        else:
            self._in_flight[future] = delivery
            future.add_done_callback(lambda _: outbox.changed.set())

    def _record_ended(self) -> None:
        """Write down how attempts went. Each stays in hand until that has worked, so it outlasts an outage."""
        for future in [each for each in self._in_flight if each.done()]:
            delivery = self._in_flight[future]
            if failure := future.result():
                self._fail(delivery, failure)
            else:
                delivered = WebhookDelivery.Status.DELIVERED
                WebhookDelivery.objects.filter(id=delivery.id).update(status=delivered, due_at=None, run=None)
            del self._in_flight[future]

    def _fail(self, delivery: WebhookDelivery, failure: Failure) -> None:
        _retry_later(delivery, failure)
        self._just_failed.append((time.monotonic() + FIRST_PAUSE_SECONDS, delivery))


def _webhook_of(registry: RegistrySpec | None, delivery: WebhookDelivery) -> Webhook | None:
    """Return the delivery's webhook as it is today, so that nothing goes to an address that no longer asks for it."""
    for webhook in registry.webhooks if registry else ():
        if outbox.receiver_id(delivery.namespace, delivery.registry, webhook.url) == delivery.receiver:
            return webhook if delivery.type in webhook.events else None
    return None


def _retry_later(delivery: WebhookDelivery, failure: Failure) -> None:
    now = timezone.now()
    if now >= delivery.created_at + RETRIED_FOR:
        logger.warning("Gave up on the webhook %s of run %s: %s", delivery.type, delivery.run_id, failure.message)
        _abandon(delivery, failure.message)
        return
    pause = outages.backoff(delivery.attempts, FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS, random.random())
    pause = max(pause, min(failure.retry_after or 0, MAX_PAUSE_SECONDS))
    _still_claimed(delivery).update(due_at=now + timedelta(seconds=pause), error=failure.message, failed_at=now)


def _abandon(delivery: WebhookDelivery, error: str) -> None:
    abandoned = WebhookDelivery.Status.ABANDONED
    _still_claimed(delivery).update(status=abandoned, due_at=None, run=None, error=error, failed_at=timezone.now())


def _still_claimed(delivery: WebhookDelivery) -> QuerySet[WebhookDelivery]:
    """Return the delivery's row, unless another worker has claimed or delivered it since."""
    return WebhookDelivery.objects.filter(id=delivery.id, attempts=delivery.attempts, due_at__isnull=False)


sender = Sender()
