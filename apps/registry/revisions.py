"""This module keeps each resource's history. `resources` adds to it with every change, under the namespace's lock."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from itertools import islice

from django.conf import settings
from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from apps.registry.models import Resource, Revision, RevisionChange
from ctxmesh import differences
from ctxmesh.engine.runs import timestamp
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json
from ctxmesh.resources import kinds
from ctxmesh.resources.kinds import Kind
from ctxmesh.roles import Caller

MAX_CHANGED_FIELDS = 10
MAX_FIELD_LENGTH = 200
_PRUNED_AT_ONCE = 200

agents_in_use: Callable[[str, Collection[str]], Iterable[tuple[str, int]]] = lambda namespace, agents: ()  # noqa: E731
"""Returns the revisions of these agents of a namespace that unfinished runs keep. The app of the agents sets it."""


def of(kind: Kind, namespace: str, name: str) -> QuerySet[Revision]:
    """Return a resource's revisions, newest first, or refuse if there has been no such resource."""
    found = Revision.objects.filter(namespace=namespace, kind=kind.name, name=name).order_by("-number")
    if not found.exists():
        raise no_such(kind, namespace, name)
    return found


def no_such(kind: Kind, namespace: str, name: str) -> Refusal:
    return not_found(f"The {kind.name} {f'{namespace}/{name}'.removeprefix('/')!r}")


def find(history: QuerySet[Revision], number: int) -> Revision:
    if found := history.filter(number=number).first():
        return found
    latest = history.values_list("number", flat=True)[0]
    cause = f"the latest is {latest}" if number > latest else f"only the latest {settings.REVISION_LIMIT:,} are kept"
    raise Refusal(404, "not_found", f"There is no revision {number}: {cause}.")


def latest_numbers(namespace: str, names: Collection[str]) -> dict[tuple[str, str], int]:
    """Return the last number given under each of these names, by kind and name, also for a resource that has gone."""
    rows = Revision.objects.filter(namespace=namespace, name__in=names).values_list("kind", "name")
    return {(kind, name): number for kind, name, number in rows.annotate(Max("number"))}


def after_change(row: Resource, before: Json, caller: Caller | None) -> Revision:
    """Return the revision, not yet saved, that takes a resource from the manifest `before` to what the row holds."""
    if before is None:
        return _revision(row, caller, change=RevisionChange.CREATED, manifest=row.manifest)
    changed = islice(differences.between(before, row.manifest), MAX_CHANGED_FIELDS)
    fields = [each.where[:MAX_FIELD_LENGTH] for each in changed]
    return _revision(row, caller, change=RevisionChange.CONFIGURED, manifest=row.manifest, changed_fields=fields)


def after_deletion(row: Resource, caller: Caller | None) -> Revision:
    return _revision(row, caller, change=RevisionChange.DELETED)


def save(namespace: str, new: Sequence[Revision]) -> None:
    """Store revisions of one namespace, and drop those that they push past the limit."""
    Revision.objects.bulk_create(new, batch_size=500)
    full = [each for each in new if each.number > settings.REVISION_LIMIT]
    in_use: dict[tuple[str, str], set[int]] = defaultdict(set)
    if agents := [each.name for each in full if each.kind == kinds.AGENT.name]:
        for agent, number in agents_in_use(namespace, agents):
            in_use[kinds.AGENT.name, agent].add(number)
    surplus = [
        Q(kind=each.kind, name=each.name, number__lte=each.number - settings.REVISION_LIMIT)
        & ~Q(number__in=in_use[each.kind, each.name])
        for each in full
    ]
    for start in range(0, len(surplus), _PRUNED_AT_ONCE):
        batch = Q(*surplus[start : start + _PRUNED_AT_ONCE], _connector=Q.OR)
        Revision.objects.filter(batch, namespace=namespace).delete()


def forget_deleted(cutoff: datetime) -> None:
    """Drop the history of each resource that was deleted before the cutoff, and has not come back."""
    same = {field: OuterRef(field) for field in ("namespace", "kind", "name")}
    later = Revision.objects.filter(**same, number__gt=OuterRef("number"))
    gone = Revision.objects.filter(~Exists(later), change=RevisionChange.DELETED, at__lt=cutoff)
    for namespace, kind, name, number in gone.values_list("namespace", "kind", "name", "number"):
        Revision.objects.filter(namespace=namespace, kind=kind, name=name, number__lte=number).delete()


def render(revision: Revision) -> Json:
    return {
        "revision": revision.number,
        "at": timestamp(revision.at),
        "user": revision.username or None,
        "origin": revision.origin,
        "change": revision.change,
        "changedFields": revision.changed_fields,
        "restores": revision.restores,
        "manifest": revision.manifest,
    }


def _revision(row: Resource, caller: Caller | None, **fields: Json) -> Revision:
    who = {"username": caller.username if caller else "", "origin": row.origin}
    return Revision(namespace=row.namespace, kind=row.kind.name, name=row.name, number=row.revision, **who, **fields)
