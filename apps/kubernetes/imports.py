"""This module imports from the cluster: what was created with kubectl becomes a resource, and goes when it goes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from django.db import transaction

from apps.kubernetes.objects import IDENTITY_NOTE, OWNER_LABEL, is_ours
from apps.kubernetes.problems import Key, Problem
from apps.registry import namespaces, resources
from apps.registry.models import Origin, Resource
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.resources import manifests
from ctxmesh.resources.manifests import Manifest

_CLAIMED_TWICE = Problem(
    "NameConflict",
    "This name was created both through the API and with kubectl. The API's is in force; delete one of the two.",
)
_LOST = Problem(
    "Orphaned",
    "Its object is gone, but may have been lost with a namespace, a definition or a cluster, so it stays in force. "
    "Apply it again with kubectl, or delete it with sync_policies --prune.",
)


@dataclass
class Changes:
    gone: list[Resource] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    """The manifests to store come oldest first, since the older of two resources wins a conflict."""
    problems: dict[Key, Problem] = field(default_factory=dict)
    orphans: dict[Key, Problem] = field(default_factory=dict)
    """The resources that stay although they have no object."""


def changes(rows: Mapping[Key, Resource], live: Mapping[Key, Json], may_remove: Callable[[Resource], bool]) -> Changes:
    """Compare the rows with the cluster's objects, and return what to store and to remove.

    `rows` must be only of the kinds that `live` lists in full: one with no object is taken to be deleted.
    """
    found = Changes()
    kept = dict(rows)
    for key, row in rows.items():
        uid = live[key]["metadata"]["uid"] if key in live else None
        if row.origin == Origin.KUBERNETES and (uid is None or row.sync.get("uid", uid) != uid):
            if may_remove(row):
                found.gone.append(kept.pop(key))
            elif uid is None:
                found.orphans[key] = _LOST

    for key, each in sorted(live.items(), key=lambda pair: _age(pair[1])):
        stored = kept.get(key)
        if stored is None or stored.origin == Origin.API:
            if is_ours(each):
                continue
            if stored:
                found.problems[key] = _CLAIMED_TWICE
                continue
        try:
            manifest = manifests.parse(_manifest(each))
        except Refusal as refusal:
            found.problems[key] = _malformed(refusal, stored is not None)
        else:
            if not (stored and resources.holds(stored, manifest)):
                found.manifests.append(manifest)
    return found


def store(namespace: str, found: Changes) -> dict[Key, Problem]:
    """Store the changes, and return the problems.

    It is one transaction, so that no run sees a resource missing that was only deleted and created again.
    """
    problems = dict(found.problems)
    if not found.gone and not found.manifests:
        return problems
    with transaction.atomic():
        namespaces.lock([namespace])
        if found.gone:
            resources.remove(None, namespace, found.gone, Origin.KUBERNETES)
        problems |= _apply(found.manifests)
    return problems


def _apply(batch: list[Manifest]) -> dict[Key, Problem]:
    """Apply the manifests, and return the problem of each that is refused.

    An apply is all or nothing, so one that is refused is halved until the manifest at fault stands alone.
    """
    try:
        resources.apply(None, batch, origin=Origin.KUBERNETES)
    except Refusal as refusal:
        if half := len(batch) // 2:
            return _apply(batch[:half]) | _apply(batch[half:])
        problem = _CLAIMED_TWICE if refusal.status == 409 else _malformed(refusal, True)
        return {(batch[0].kind.name, batch[0].name): problem}
    return {}


def _manifest(live: Json) -> Json:
    metadata = {key: live["metadata"].get(key) for key in ("name", "namespace")}
    for key, mark in (("labels", OWNER_LABEL), ("annotations", IDENTITY_NOTE)):
        metadata[key] = {name: value for name, value in live["metadata"].get(key, {}).items() if name != mark}
    return {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata, "spec": live.get("spec")}


def _malformed(refusal: Refusal, has_earlier_version: bool) -> Problem:
    outcome = "The version before it stays in force." if has_earlier_version else "It was not stored."
    return Problem("Malformed", f"{refusal.message.removesuffix('.')}. {outcome}")


def _age(live: Json) -> tuple[str, str]:
    """Return a key that sorts objects oldest first.

    Timestamps are in whole seconds. Within one, versions are in the order of writing.
    """
    return live["metadata"]["creationTimestamp"], live["metadata"]["resourceVersion"].zfill(20)
