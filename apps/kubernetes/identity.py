"""This module tells the cluster that this database is mirrored to from any other, and a deletion from a loss.

Each side takes what the other lacks to have been deleted. That is only true while both are the ones that they were.
"""

from apps.kubernetes.cluster import Cluster, Refused
from apps.kubernetes.models import MirrorCluster
from apps.kubernetes.objects import DEFINITION, GROUP, NAMESPACE, Type, is_ours
from apps.kubernetes.scope import Scope
from apps.registry.models import Origin, Resource, model_of
from ctxmesh.jsontext import Json
from ctxmesh.resources import conditions, kinds
from ctxmesh.resources.conditions import SYNCED
from ctxmesh.resources.kinds import Kind


class WrongCluster(Exception):
    """The cluster and the database do not belong together, so neither may be changed."""


def require(cluster: Cluster, scope: Scope) -> None:
    """Refuse any cluster but the remembered one. The first is remembered, unless something speaks against it."""
    uid, doubt = _uid(cluster), None
    if _remembered() is None and not (doubt := _doubt(cluster, scope)):
        MirrorCluster.objects.get_or_create(defaults={"uid": uid})
    # This is read again, because what raised the doubt may be the first writes of another copy of the job.
    remembered = _remembered()
    if remembered != uid:
        reason = f"this database is mirrored to the cluster {remembered}" if remembered else doubt
        raise WrongCluster(
            f"Refusing the cluster {uid} at {cluster.address}: {reason}. Nothing was changed. Check KUBECONFIG and "
            f"CTXMESH_DATABASE_URL. If the two are meant to go together, run sync_policies with --adopt {uid}."
        )


def adopt(cluster: Cluster, uid: str) -> None:
    """Remember this cluster in place of any other. It is named, so that a forgotten flag cannot take a third."""
    if (actual := _uid(cluster)) != uid:
        raise WrongCluster(f"The cluster at {cluster.address} is {actual}, not {uid}. Nothing was changed.")
    MirrorCluster.objects.update_or_create(defaults={"uid": uid})


def of_namespace(cluster: Cluster, namespace: str) -> str | None:
    """Return the namespace's uid, or None if it is missing or being deleted. Tenants are in the cluster itself."""
    return _lasting_uid(cluster.get(NAMESPACE, "", namespace)) if namespace else _uid(cluster)


def home(cluster: Cluster, kind: Kind, namespace_uid: str | None) -> str | None:
    """Identify the namespace and the definition that hold a kind's objects. Deleting either deletes all of those."""
    definition_uid = namespace_uid and _lasting_uid(cluster.get(DEFINITION, "", f"{kind.plural}.{GROUP}"))
    return definition_uid and f"{namespace_uid}/{definition_uid}"


def _lasting_uid(live: Json | None) -> str | None:
    return live["metadata"]["uid"] if live and "deletionTimestamp" not in live["metadata"] else None


def _uid(cluster: Cluster) -> str:
    """Return the cluster's id. It has none of its own, but its namespace `kube-system` cannot be deleted."""
    try:
        uid = _lasting_uid(cluster.get(NAMESPACE, "", "kube-system"))
    except Refused as refusal:
        if refusal.status != 403:
            raise
        raise Refused(403, {"message": f"Cannot identify the cluster; apply k8s/sync-access.yaml: {refusal}"}) from None
    if uid is None:
        raise Refused(404, {"message": "Cannot identify the cluster: it has no namespace kube-system."})
    return uid


def _remembered() -> str | None:
    return MirrorCluster.objects.values_list("uid", flat=True).first()


def _doubt(cluster: Cluster, scope: Scope) -> str | None:
    """Say why a database that remembers no cluster should not take this one, if there is a reason."""
    mirrored: dict[tuple[Kind, str], list[Resource]] = {}
    for kind in kinds.ALL:
        for row in model_of(kind)._default_manager.only("namespace", "name", "origin", "sync"):
            if row.origin == Origin.KUBERNETES or row.sync.get("reason") == SYNCED:
                mirrored.setdefault((kind, row.namespace), []).append(row)
    for (kind, namespace), rows in mirrored.items():
        live = {each["metadata"]["name"]: each for each in _visible(cluster, kind, namespace)}
        if any(row.name in live and _is_counterpart(row, live[row.name]) for row in rows):
            return None
    if mirrored:
        return "it holds none of the objects that this database was mirrored to"

    for namespace in ("", *(scope.names or ())):
        for kind in kinds.ALL if scope.names is None else kinds.within(namespace):
            for live in _visible(cluster, kind, namespace):
                if is_ours(live) and "status" in live and scope.covers(namespace, live["spec"]):
                    return "it holds copies that were written from another database"
    return None


def _is_counterpart(row: Resource, live: Json) -> bool:
    """Tell whether an object is the very one that a row was mirrored to.

    Names prove nothing, since a staging cluster has the same ones.
    """
    if row.origin == Origin.KUBERNETES:
        return bool(row.sync.get("uid") == live["metadata"]["uid"])
    synced_at = conditions.find(live.get("status", {}), SYNCED).get("lastTransitionTime")
    return is_ours(live) and synced_at == row.sync["lastTransitionTime"]


def _visible(cluster: Cluster, kind: Kind, namespace: str) -> list[Json]:
    """Return a kind's objects, or none where its definition or the job's role is missing."""
    try:
        return list(cluster.items(Type.of(kind), namespace))
    except Refused as refusal:
        if refusal.status not in (403, 404):
            raise
        return []
