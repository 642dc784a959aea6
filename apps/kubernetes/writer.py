"""This module makes the objects of one namespace what they should be, with no write where they already are.

The API server fills in defaults and respells values, and webhooks may add more, so an object cannot be compared with
what was asked for. Each write leaves a receipt instead: a digest of what was asked for and what came of it. While an
object still matches a receipt, neither side has changed.

Objects are created and replaced, not applied: an apply would leave a rule or a volume that someone else had added, and
would take over an object that someone else had just created.

An object is pruned only if this database has wanted it. Its label alone may be the work of a database that was lost.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

from apps.kubernetes.cluster import Cluster, Refused
from apps.kubernetes.models import MirrorLedger
from apps.kubernetes.objects import DEPLOYMENT, Type, contents, digest, is_ours, written_name
from apps.kubernetes.problems import Problem
from ctxmesh.jsontext import Json

MAX_CONCURRENT_WRITES = 8
MAX_WRITE_ATTEMPTS = 4
_RESTART_NOTE = "kubectl.kubernetes.io/restartedAt"
_ORPHANED = Problem(
    "Orphaned", "This database has no record of writing it, so it is left as it is. sync_policies --prune deletes it."
)


class _NameTaken(Exception):
    pass


class Writer:
    """The writer of one namespace's objects for one pass.

    Its methods that write return the problem of each object that had one, by the object's name.
    """

    def __init__(self, cluster: Cluster, namespace: str, prune_orphans: bool) -> None:
        self._cluster = cluster
        self._prune_orphans = prune_orphans
        self._namespace = namespace
        self._ledger = MirrorLedger.objects.filter(pk=namespace).first() or MirrorLedger(namespace=namespace)
        self._receipts = set(self._ledger.receipts)
        self._used: set[str] = set()
        self._uids = set(self._ledger.uids)
        self._no_namespace: Problem | None = None
        self.live: dict[Type, dict[str, Json]] = {}
        """What the cluster holds, for each type that has been read."""
        self.writes: list[str] = []
        self.has_failed = False

    def read(self, type_: Type) -> None:
        listed = self._cluster.list(type_, self._namespace)
        self.live[type_] = {
            name if written_name(each) in listed else written_name(each): each for name, each in listed.items()
        }

    def ours(self, type_: Type) -> dict[str, Json]:
        return {name: each for name, each in self.live.get(type_, {}).items() if is_ours(each)}

    def put(self, type_: Type, objects: Iterable[Json]) -> dict[str, Problem]:
        wanted = {each["metadata"]["name"]: each for each in objects}
        self._uids |= {each["metadata"]["uid"] for name, each in self.ours(type_).items() if name in wanted}
        due = [name for name, each in wanted.items() if not self._is_settled(each, self.live[type_].get(name))]
        return self._each(type_, due, "wrote", lambda name: self._put(type_, name, wanted[name]))

    def prune(self, type_: Type, keep: Iterable[str]) -> dict[str, Problem]:
        def delete(name: str) -> None:
            self._cluster.delete(type_, self._namespace, self.live[type_][name])
            del self.live[type_][name]

        ours = self.ours(type_)
        unwanted = sorted(name for name in ours.keys() - set(keep) if "deletionTimestamp" not in ours[name]["metadata"])
        due = [name for name in unwanted if self._prune_orphans or ours[name]["metadata"]["uid"] in self._uids]
        return dict.fromkeys(sorted({*unwanted} - {*due}), _ORPHANED) | self._each(type_, due, "deleted", delete)

    def set_statuses(self, type_: Type, statuses: Mapping[str, Json]) -> dict[str, Problem]:
        def write(name: str) -> None:
            self._cluster.set_status(type_, self._namespace, self.live[type_][name], statuses[name])

        due = [name for name, status in statuses.items() if status != self.live[type_][name].get("status")]
        return self._each(type_, due, "reported on", write)

    def save_ledger(self, complete: bool) -> None:
        """Save the ledger, if it has changed.

        Only a pass that saw everything knows which receipts and uids are of no more use.
        """
        present = {each["metadata"]["uid"] for objects in self.live.values() for each in objects.values()}
        receipts = sorted(self._used if complete else self._used | self._receipts)
        uids = sorted(self._uids & present if complete else self._uids)
        if (receipts, uids) != (self._ledger.receipts, self._ledger.uids):
            self._ledger.receipts, self._ledger.uids = receipts, uids
            self._ledger.save()

    def _is_settled(self, wanted: Json, live: Json | None) -> bool:
        receipt = _receipt(wanted, live) if live and is_ours(live) else ""
        if receipt not in self._receipts and receipt not in self._used:
            return False
        self._used.add(receipt)
        return True

    def _put(self, type_: Type, name: str, wanted: Json) -> None:
        live = self.live[type_].get(name)
        for attempts_left in reversed(range(MAX_WRITE_ATTEMPTS)):
            if live and not is_ours(live):
                raise _NameTaken
            try:
                if live:
                    stored = self._cluster.replace(type_, self._namespace, _replacement(type_, wanted, live))
                else:
                    stored = self._cluster.create(type_, self._namespace, wanted)
                break
            except Refused as refusal:
                if not attempts_left or refusal.status not in ((404, 409) if live else (409,)):
                    raise
            live = self._cluster.get(type_, self._namespace, name)
        self.live[type_][name] = stored
        self._used.add(_receipt(wanted, stored))
        self._uids.add(stored["metadata"]["uid"])

    def _each(self, type_: Type, names: list[str], verb: str, write: Callable[[str], None]) -> dict[str, Problem]:
        def attempt(name: str) -> Problem | None:
            if self._no_namespace:  # every write would meet the same
                return self._no_namespace
            what = f"{type_.kind} {name!r}"
            try:
                write(name)
            except _NameTaken:
                return Problem("NameConflict", f"The cluster already has a {what}, which the platform did not create.")
            except Refused as refusal:
                if refusal.lacks_namespace:
                    message = f"The cluster has no namespace {self._namespace!r}; create it."
                    self._no_namespace = Problem("NamespaceMissing", message)
                return self._no_namespace or Problem("Refused", f"The cluster refused the {what}: {refusal}")
            self.writes.append(f"{verb} {what}")
            return None

        with ThreadPoolExecutor(MAX_CONCURRENT_WRITES) as threads:
            problems = {name: each for name, each in zip(names, threads.map(attempt, names), strict=True) if each}
        self.has_failed |= bool(problems)
        return problems


def _receipt(wanted: Json, live: Json) -> str:
    return digest([wanted, contents(live)])


def _replacement(type_: Type, wanted: Json, live: Json) -> Json:
    """Return `wanted`, with what others rightly keep in the object.

    Its `resourceVersion` makes a stale write a conflict.
    """
    body, before = deepcopy(wanted), live["metadata"]
    kept = {key: each for key, each in before.items() if key != "managedFields"}
    metadata = body["metadata"] = kept | body["metadata"]
    metadata["name"] = before["name"]
    if not type_.is_resource:
        for key in ("labels", "annotations"):
            metadata[key] = before.get(key, {}) | metadata[key]
    if type_ == DEPLOYMENT:
        body["spec"].setdefault("replicas", live["spec"]["replicas"] or 1)  # the autoscaler's choice
        if restarted := live["spec"]["template"]["metadata"].get("annotations", {}).get(_RESTART_NOTE):
            body["spec"]["template"]["metadata"]["annotations"][_RESTART_NOTE] = restarted
    return body
