"""The audit log. Services write it in the transaction of the change, so it is the same by any route."""

from apps.accounts.models import AuditEntry
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller


def record(caller: Caller | None, action: str, namespace: str, target: str, detail: Json = None) -> None:
    """Save an entry. `caller` is None for a command run on the server. `target` reads like `Workflow/refund`."""
    entry(caller, action, namespace, target, detail).save()


def entry(caller: Caller | None, action: str, namespace: str, target: str, detail: Json = None) -> AuditEntry:
    """Return an entry that is not saved yet, for a service that writes many at once."""
    username = caller.username if caller else ""
    return AuditEntry(username=username, action=action, namespace=namespace, target=target, detail=detail or {})
