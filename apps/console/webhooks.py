"""This module gathers what a registry's page says about its webhooks."""

from dataclasses import dataclass

from apps.console.listing import count
from apps.webhooks.models import WebhookDelivery
from apps.webhooks.outbox import receiver_id
from ctxmesh.specs.registry import Webhook

RECENT_DELIVERIES = 5


@dataclass(frozen=True)
class WebhookReport:
    webhook: Webhook
    pending: int | str
    last_failed: WebhookDelivery | None
    recent: list[WebhookDelivery]


def report(namespace: str, registry: str, webhook: Webhook) -> WebhookReport:
    deliveries = WebhookDelivery.objects.filter(receiver=receiver_id(namespace, registry, webhook.url)).defer("run")
    return WebhookReport(
        webhook,
        pending=count(deliveries.filter(due_at__isnull=False)),
        last_failed=deliveries.filter(failed_at__isnull=False).order_by("-failed_at").first(),
        recent=list(deliveries.order_by("-id")[:RECENT_DELIVERIES]),
    )
