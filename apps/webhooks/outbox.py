"""The outbox of webhooks. A delivery is written by the transaction that ends or pauses its run, so none is lost."""

import hashlib
import threading
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from apps.registry.models import rows_of
from apps.registry.versions import known_part
from apps.runs import retention
from apps.webhooks.models import WebhookDelivery
from ctxmesh.engine import ids
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.failures import Status
from ctxmesh.resources import kinds
from ctxmesh.shapes import Shape
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec, Webhook, WebhookEvent

KEPT_FOR = timedelta(days=7)

changed = threading.Event()
"""It wakes this process's sender, if it has one. Other workers find a delivery when they next poll."""


def enqueue(uow: UnitOfWork) -> None:
    """Write a delivery for each run that has come to rest, and each webhook that asks for that."""
    if not (uow.catalog.has_webhooks or uow.catalog.unreadable):
        return
    deliveries = [each for run in dict.fromkeys(uow.effects.resting) for each in _deliveries_of(uow, run)]
    if deliveries:
        WebhookDelivery.objects.bulk_create(deliveries)
        transaction.on_commit(changed.set)


def receiver_id(namespace: str, registry: str, url: str) -> UUID:
    return UUID(bytes=hashlib.sha256(f"{namespace} {registry} {url}".encode()).digest()[:16])


def prune_deliveries() -> None:
    old = WebhookDelivery.objects.filter(id__lt=ids.first_at(timezone.now() - KEPT_FOR))
    retention.delete_in_batches(old.exclude(status=WebhookDelivery.Status.PENDING))


def _deliveries_of(uow: UnitOfWork, run: Run) -> list[WebhookDelivery]:
    if (event := _event_of(run)) is None:
        return []
    registry = _registry_of(uow, uow.get(run.root_id))
    return [
        WebhookDelivery(
            id=ids.new_id(uow.now, uow.env.random),
            namespace=run.namespace,
            registry=registry,
            receiver=receiver_id(run.namespace, registry, webhook.url),
            type=event,
            stream_id=run.stream_id,
            run_id=run.id,
            run=run.as_json(input=None, output=None),
            created_at=uow.now,
            due_at=uow.now,
        )
        for webhook in _webhooks_of(uow.catalog, registry)
        if event in webhook.events
    ]


def _webhooks_of(catalog: Catalog, registry: str) -> list[Webhook]:
    """Return a registry's webhooks, also if a newer version wrote it. The sender leaves those to a newer worker."""
    spec: Shape | None = catalog.get(RegistrySpec, registry)
    if (RegistrySpec, registry) in catalog.unreadable:
        row = rows_of(kinds.REGISTRY, catalog.namespace).filter(name=registry).first()
        spec = known_part(kinds.REGISTRY, row.spec) if row else None
    return spec.webhooks if isinstance(spec, RegistrySpec) else []


def _event_of(run: Run) -> WebhookEvent | None:
    if run.status == Status.REQUIRES_ACTION:
        return "run.requires_action"
    return "run.finished" if run.is_final and run.parent_id is None else None


def _registry_of(uow: UnitOfWork, root: Run) -> str:
    """Return the registry that a tree began in, which hears of it even if its agent has since been deleted or moved."""
    context = root.context
    return context.get("registry") or context.get("home") or uow.catalog.registry_of(root.agent or "") or ""
