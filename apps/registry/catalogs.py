"""Each process keeps the catalog of each namespace that it serves, for as long as the revision stays the same."""

import threading

from django.db.models import Value

from apps.accounts import roles
from apps.core.prepared import execute
from apps.registry.models import rows_of
from apps.registry.versions import known_part
from ctxmesh.resources import conditions, kinds
from ctxmesh.shapes import Shape
from ctxmesh.specs.catalog import Catalog, Entry
from ctxmesh.specs.tenant import TenantSpec

_cached: dict[str, Catalog] = {}
_loading: dict[str, threading.Lock] = {}


def current(namespace: str, revision: str | None = None) -> Catalog:
    """Return the namespace as it is now. A caller that has just read its revision passes that, to save a query."""
    cached = _cached.get(namespace)
    if cached and cached.revision == revision:
        return cached
    [latest] = execute("SELECT revision FROM registry_namespace WHERE name = %s", [namespace]).fetchone() or [None]
    if latest is None:
        return Catalog(namespace, runners=roles.Runners(namespace))
    if cached and cached.revision == latest:
        return cached
    with _loading.setdefault(namespace, threading.Lock()):
        cached = _cached.get(namespace)
        if not cached or cached.revision != latest:
            # The revision was read first, so the contents are at least as new as it: at worst they are loaded twice.
            entries, unreadable = _entries(namespace)
            cached = Catalog(namespace, entries, latest, _tenant(namespace), roles.Runners(namespace), unreadable)
            _cached[namespace] = cached
        return cached


def _entries(namespace: str) -> tuple[list[Entry], list[tuple[type[Shape], str]]]:
    """Load the resources that this version can read, and name those that it cannot.

    All kinds come in one statement, so from one snapshot: a catalog never holds half of an apply.
    """
    by_name = {kind.name: kind for kind in kinds.within(namespace)}
    first, *rest = (
        rows_of(kind, namespace).values_list("id", Value(kind.name), "name", "spec", "labels", "status", "revision")
        for kind in by_name.values()
    )
    entries, unreadable = [], []
    for _, kind, name, spec, labels, status, revision in first.union(*rest, all=True).order_by("id"):
        if parsed := by_name[kind].read(spec):
            entries.append(Entry(kind, name, parsed, labels, conditions.fault_in(status), status.get("url"), revision))
        else:
            unreadable.append((by_name[kind].spec, name))
    return entries, unreadable


def _tenant(namespace: str) -> tuple[str, TenantSpec] | None:
    """Return the namespace's tenant. Of one that a newer version wrote, the quotas that this version can read hold."""
    for name, spec in rows_of(kinds.TENANT, "").order_by("id").values_list("name", "spec"):
        if namespace in spec.get("namespaces", ()):
            tenant = known_part(kinds.TENANT, spec)
            return (name, tenant) if isinstance(tenant, TenantSpec) else None
    return None
