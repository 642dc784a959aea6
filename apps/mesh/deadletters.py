"""These functions keep, list, redrive and discard dead letters. The API, the admin and the commands all come here.

A dead letter belongs to the user whose run sent it: whoever may see or control that run may see or control it.
"""

from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts import audit
from apps.mesh.models import DeadLetter
from apps.registry import catalogs
from apps.runs import visibility
from apps.runs.models import Run
from apps.runs.runtime import engine
from ctxmesh.engine import budgets, runs
from ctxmesh.engine.mesh import deliveries, guards
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import not_found
from ctxmesh.roles import Caller
from ctxmesh.specs.registry import RegistrySpec


def keep(uow: UnitOfWork, run: runs.Run) -> None:
    """Store the dead letter of a message whose last delivery has failed."""
    headers = deliveries.headers_of(run)
    letter = DeadLetter(
        id=headers.message_id,
        namespace=run.namespace,
        registry=run.context["registry"],
        sender=run.context["path"][-1],
        receiver=run.label,
        user_id=run.user_id,
        stream_id=run.stream_id,
        run_id=run.id,
        deliveries=run.context["retry"] + 1,
        envelope=headers.as_json(),
        payload=uow.payload(run.id, "input"),
        error=run.error,
        created_at=uow.now,
    )
    uow.writes.append(letter.save)


def visible(caller: Caller) -> QuerySet[DeadLetter]:
    return DeadLetter.objects.filter(visibility.visible_to(caller))


def of_registry(caller: Caller, namespace: str, registry: str) -> QuerySet[DeadLetter]:
    """Return a registry's dead letters that the caller may see. They outlive a registry that is deleted."""
    caller.require(namespace, "read")
    letters = visible(caller).filter(namespace=namespace, registry=registry)
    if catalogs.current(namespace).get(RegistrySpec, registry) is None and not letters.exists():
        raise not_found(f"The registry {registry!r}")
    return letters


def find(letters: QuerySet[DeadLetter], letter_id: UUID) -> DeadLetter:
    if letter := letters.filter(id=letter_id).first():
        return letter
    raise not_found("The dead letter")


def redrive(caller: Caller, letter: DeadLetter) -> Run:
    """Deliver a dead letter afresh, if today's rules let its sender call its receiver.

    It spent its hop when it was sent.
    """
    caller.require(letter.namespace, "run")

    def action(uow: UnitOfWork) -> runs.Run:
        catalog, last = uow.catalog, uow.get(letter.run_id)
        guards.check(catalog, last, last.context["path"], letter.receiver, deliveries.headers_of(last).depth)
        budgets.require_room_in_tenant(uow)
        uow.writes.append(lambda: _take(caller, letter, "redrive"))
        return deliveries.again(uow, last, catalog.registry_of(letter.receiver) or "")

    return Run.of(engine.on_stream(letter.stream_id, action))


@transaction.atomic
def discard(caller: Caller, letter: DeadLetter) -> None:
    _take(caller, letter, "discard")


def _take(caller: Caller, letter: DeadLetter, action: str) -> None:
    """Delete a dead letter, and record that in the audit log.

    Of two people who act on one letter at once, one finds it gone.
    """
    caller.require(letter.namespace, "run")
    taken, _ = visible(caller).filter(id=letter.id, run_id=letter.run_id).delete()
    if not taken:
        raise not_found("The dead letter")
    detail = {"registry": letter.registry, "sender": letter.sender, "receiver": letter.receiver}
    audit.record(caller, action, letter.namespace, f"DeadLetter/{letter.id}", detail | {"error": letter.error["type"]})
