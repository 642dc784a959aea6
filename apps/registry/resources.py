"""This module stores resources. Every change locks its namespace, judges it again, and writes what differs.

`caller` is None for the server's own work, such as the Kubernetes mirror, which needs no role.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from django.db import transaction
from django.utils import timezone

from apps.accounts import audit
from apps.accounts.models import AuditEntry
from apps.registry import namespaces, revisions
from apps.registry.models import Origin, Resource, Revision, RevisionChange, model_of, rows_of
from apps.registry.versions import known_part
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.jsontext import Json
from ctxmesh.resources import conditions, kinds, validation
from ctxmesh.resources.kinds import Kind
from ctxmesh.resources.manifests import API_VERSION, Manifest, contradictions, parse
from ctxmesh.roles import Caller
from ctxmesh.specs.catalog import Entry
from ctxmesh.specs.verdicts import Verdict

Change = Literal["created", "configured", "unchanged"]


@dataclass(frozen=True)
class Applied:
    row: Resource
    change: Change


def apply(
    caller: Caller | None,
    manifests: Sequence[Manifest],
    dry_run: bool = False,
    origin: str = Origin.API,
    restores: int | None = None,
) -> list[Applied]:
    """Create or replace all of the resources, or none. The results are in the manifests' order.

    `restores` is for a rollback: the number of the revision that its manifest is from.
    """
    given: dict[str, set[str]] = defaultdict(set)
    for manifest in manifests:
        given[manifest.namespace].add(manifest.name)
    names = sorted(given)
    if caller:
        for name in names:
            caller.require(name, "edit")
    if faults := [fault for _, fault in contradictions(manifests)]:
        raise invalid("The manifests contradict each other", faults)

    with transaction.atomic():
        namespaces.lock(names)
        edits = {name: _NamespaceEdit(name, caller, given[name]) for name in names}
        applied = [edits[manifest.namespace].put(manifest, origin, restores) for manifest in manifests]
        namespaces.revise([name for name, edit in edits.items() if edit.save()])
        AuditEntry.objects.bulk_create(
            audit.entry(caller, "apply", each.row.namespace, str(manifest), _audit_detail(each.row, each.change))
            for manifest, each in zip(manifests, applied, strict=True)
            if each.change != "unchanged"
        )
        if dry_run:
            transaction.set_rollback(True)
    return applied


def roll_back(
    caller: Caller, kind: Kind, namespace: str, name: str, to: int | None = None, dry_run: bool = False
) -> Applied:
    """Apply an earlier revision: by default the latest that differs from what is stored, and is no deletion."""
    caller.require(namespace, "edit")
    history = revisions.of(kind, namespace, name)
    with transaction.atomic():
        namespaces.lock([namespace])
        if row := rows_of(kind, namespace).filter(name=name).first():
            _require_owner(row, Origin.API)
        if to is None:
            stored = _canonical(row and row.manifest)
            numbers = history.exclude(change=RevisionChange.DELETED).values_list("number", flat=True)
            kept = (history.get(number=number) for number in numbers)  # one at a time, as each may be large
            if (target := next((each for each in kept if _canonical(each.manifest) != stored), None)) is None:
                raise Refusal(409, "no_earlier_revision", f"{kind.name}/{name} has no earlier revision to go back to.")
        elif (target := revisions.find(history, to)).manifest is None:
            raise Refusal(422, "invalid", f"Revision {to} is a deletion. Choose another, or delete the resource.")
        [applied] = apply(caller, [parse(target.manifest)], dry_run, restores=target.number)
    return applied


def require_revision(kind: Kind, namespace: str, name: str, expected: Collection[str]) -> None:
    """Lock the namespace for this transaction, and refuse unless the resource is at one of these revisions, or `*`."""
    namespaces.lock([namespace])
    actual = rows_of(kind, namespace).filter(name=name).values_list("revision", flat=True).first()
    if actual is None or {"*", str(actual)}.isdisjoint(expected):
        state = "does not exist" if actual is None else f"is now at revision {actual}"
        raise Refusal(412, "precondition_failed", f"Nothing was changed, because {kind.name}/{name} {state}.")


def delete(
    caller: Caller | None, kind: Kind, namespace: str, name: str, dry_run: bool = False, origin: str = Origin.API
) -> None:
    """Delete a resource. What referred to it stays, and becomes unsound."""
    if caller:
        caller.require(namespace, "edit")
    find(kind, namespace, name)  # before the lock, which would make a row for any namespace that is asked for
    with transaction.atomic():
        namespaces.lock([namespace])
        remove(caller, namespace, [find(kind, namespace, name)], origin)
        if dry_run:
            transaction.set_rollback(True)


def broken_without(doomed: Resource) -> list[tuple[Resource, str]]:
    """Return the sound resources that deleting this one would make unsound, each with its fault. It takes no lock."""
    rows = rows_by_key(doomed.namespace)
    rows.pop((doomed.kind.name, doomed.name), None)
    return [
        (rows[key], fault)
        for key, verdict in judge(doomed.namespace, rows).items()
        if (fault := conditions.summary(verdict)) and not conditions.fault_in(rows[key].status)
    ]


def remove(caller: Caller | None, namespace: str, rows: Sequence[Resource], origin: str) -> None:
    """Delete rows of a namespace that this transaction has locked, and judge what is left once."""
    for row in rows:
        _require_owner(row, origin)
        audit.record(caller, "delete", namespace, f"{row.kind.name}/{row.name}", _audit_detail(row, "deleted"))
        row.delete()
        row.revision += 1
    revisions.save(namespace, [revisions.after_deletion(row, caller) for row in rows])
    _NamespaceEdit(namespace, caller).save()
    namespaces.revise([namespace])


def set_urls(namespace: str, urls: Mapping[str, str | None]) -> None:
    """Record where the cluster serves each of these `image` agents, or that it no longer does."""
    with transaction.atomic():
        namespaces.lock([namespace])
        rows = list(rows_of(kinds.AGENT, namespace).filter(name__in=urls))
        for row in rows:
            row.status.pop("url", None)
            row.status |= {"url": urls[row.name]} if urls[row.name] else {}
        rows_of(kinds.AGENT, namespace).bulk_update(rows, ["status"], batch_size=200)
        namespaces.revise([namespace])


def require_replaceable(row: Resource, manifest: Manifest, origin: str) -> None:
    """Refuse a manifest that may not take the row's place."""
    _require_owner(row, origin)
    _require_same_registry_id(row, manifest)


def holds(row: Resource, manifest: Manifest) -> bool:
    """Tell whether applying the manifest would leave the row as it is."""
    stored, given = (row.spec, row.labels, row.annotations), (manifest.written, manifest.labels, manifest.annotations)
    return _canonical(stored) == _canonical(given)


def find(kind: Kind, namespace: str, name: str) -> Resource:
    row = rows_of(kind, namespace).filter(name=name).first()
    if row is None:
        raise revisions.no_such(kind, namespace, name)
    return row


def rows_by_key(namespace: str) -> dict[tuple[str, str], Resource]:
    """Return a namespace's resources by kind and name, oldest first within each kind."""
    within = kinds.within(namespace)
    return {(kind.name, row.name): row for kind in within for row in rows_of(kind, namespace).order_by("id")}


def judge(
    namespace: str, rows: Mapping[tuple[str, str], Resource], manifests: Sequence[Manifest] = ()
) -> dict[tuple[str, str], Verdict]:
    """Return the verdict on each resource, as if the manifests were applied over the rows.

    A row that this version cannot read gets none, and so keeps the status that a newer one gave.
    """
    readable = {key: row.kind.read(row.spec) for key, row in rows.items()}
    # What this version cannot read still exists for the resources that refer to it.
    stored = {
        key: Entry(*key, spec, row.labels)
        for key, row in rows.items()
        if (spec := readable[key] or known_part(row.kind, row.spec))
    }
    edited = {(manifest.kind.name, manifest.name): manifest.entry() for manifest in manifests}
    entries = stored | edited
    verdicts = validation.judge(namespace, list(entries.values()))
    return {key: verdicts[key] for key in entries if key in edited or readable[key]}


def render(row: Resource) -> Json:
    """Return the resource as a manifest with its status, which can be applied again as it is."""
    metadata = {
        "name": row.name,
        **({"namespace": row.namespace} if row.namespace else {}),
        "labels": row.labels,
        "annotations": row.annotations,
        "uid": str(row.uid),
        "generation": row.generation,
        "creationTimestamp": conditions.timestamp(row.created_at),
    }
    kind, status = row.kind.name, conditions.with_sync(row.status, row.sync)
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": row.spec, "status": status}


class _NamespaceEdit:
    """The resources of one locked namespace, changed in memory and then saved together."""

    def __init__(self, namespace: str, caller: Caller | None, names: Collection[str] = ()) -> None:
        """`names` are those of the manifests that will be put."""
        self._namespace, self._caller = namespace, caller
        self._now = timezone.now()
        self._rows = rows_by_key(namespace)
        self._latest = revisions.latest_numbers(namespace, names)
        self._edited: dict[tuple[str, str], Revision] = {}

    def put(self, manifest: Manifest, origin: str, restores: int | None) -> Applied:
        key = manifest.kind.name, manifest.name
        row = self._rows.get(key)
        change: Change = "configured" if row else "created"
        before = row and row.manifest
        if row is None:
            row = self._rows[key] = model_of(manifest.kind)(
                namespace=self._namespace, name=manifest.name, origin=origin
            )
        else:
            require_replaceable(row, manifest, origin)
            if holds(row, manifest):
                return Applied(row, "unchanged")
            if _canonical(row.spec) != _canonical(manifest.written):
                row.generation += 1
        row.spec, row.labels, row.annotations = manifest.written, manifest.labels, manifest.annotations
        row.updated_at, row.revision = self._now, self._latest.get(key, 0) + 1
        revision = self._edited[key] = revisions.after_change(row, before, self._caller)
        revision.restores = restores
        return Applied(row, change)

    def save(self) -> bool:
        """Judge every resource, and write those whose contents or status changed. Tell whether any did."""
        verdicts = judge(self._namespace, self._rows)
        changed: dict[type[Resource], list[Resource]] = defaultdict(list)
        for key, verdict in verdicts.items():
            row = self._rows[key]
            status = conditions.status_for(verdict, row.generation, row.status, self._now)
            if key in self._edited or status != row.status:
                row.status = status
                changed[type(row)].append(row)
        for model, rows in changed.items():
            # An upsert is one plain statement for new and old rows alike. It leaves `sync` to the mirror.
            model._default_manager.bulk_create(
                rows,
                batch_size=500,
                update_conflicts=True,
                unique_fields=["namespace", "name"],
                update_fields=["spec", "labels", "annotations", "generation", "revision", "status", "updated_at"],
            )
        revisions.save(self._namespace, list(self._edited.values()))
        return bool(changed)


def _require_owner(row: Resource, origin: str) -> None:
    if row.origin != origin:
        owner = "Kubernetes; change it with kubectl" if row.origin == Origin.KUBERNETES else "the API; change it there"
        raise Refusal(409, "read_only", f"The {row.kind.name} {str(row)!r} was created through {owner}.")


def _require_same_registry_id(row: Resource, manifest: Manifest) -> None:
    if manifest.kind is kinds.REGISTRY:
        before, after = (spec.get("registryId") or row.name for spec in (row.spec, manifest.written))
        if before != after:
            fault = Fault(("spec", "registryId"), f"is immutable: it is {before!r}, and cannot become {after!r}")
            raise invalid(f"{manifest} cannot be changed so", [fault])


def _canonical(value: Json) -> str:
    """Return text that is equal whatever the order of keys. Unlike `==`, it tells `1` from `true`."""
    return json.dumps(value, sort_keys=True)


def _audit_detail(row: Resource, change: str) -> Json:
    return {"change": change, "generation": row.generation, "origin": row.origin}
