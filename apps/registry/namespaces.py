"""These functions lock a namespace for a change, and tell every process of it. Call them in a transaction."""

import secrets
from collections.abc import Iterable

from django.db import connection

from apps.registry.models import Namespace


def lock(names: Iterable[str]) -> None:
    """Wait until no one else is changing these namespaces. The empty string stands for all, present and future."""
    ordered = sorted(set(names))  # one order for everyone, so no deadlock
    with connection.cursor() as cursor:
        # Thousands of resources may be judged between two statements. No run waits for these locks.
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = '2min'")
        if "" in ordered:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext('ctxmesh namespaces'))")
        else:
            cursor.execute("SELECT pg_advisory_xact_lock_shared(hashtext('ctxmesh namespaces'))")
    rows = [Namespace(name=name, revision=secrets.token_hex(16)) for name in ordered if name]
    Namespace.objects.bulk_create(rows, ignore_conflicts=True)
    list(Namespace.objects.filter(name__in=ordered).order_by("name").select_for_update(no_key=True))


def revise(names: Iterable[str]) -> None:
    """Give locked namespaces a new revision. The empty string stands for all."""
    changed = set(names)
    rows = Namespace.objects.all() if "" in changed else Namespace.objects.filter(name__in=changed)
    rows.update(revision=secrets.token_hex(16))
