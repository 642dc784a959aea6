"""A pass syncs one namespace. It reads both sides afresh, so it does not depend on the events that led to it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.utils import timezone

from apps.core.postgres import base as postgres
from apps.kubernetes import copies, identity, imports, membership, workloads
from apps.kubernetes.cluster import Cluster, Refused
from apps.kubernetes.objects import (
    CALICO_POLICY,
    DEFINITION,
    DEPLOYMENT,
    NAMESPACE,
    POLICIES,
    SERVICE,
    TIER,
    WORKLOADS,
    Type,
    is_ours,
)
from apps.kubernetes.policies import BASELINE, EGRESS, TIER_NAME, Policies, tier
from apps.kubernetes.problems import Key, Problem
from apps.kubernetes.scope import Scope
from apps.kubernetes.writer import Writer
from apps.registry import catalogs, resources
from apps.registry.models import Origin, Resource, rows_of
from ctxmesh.resources import kinds
from ctxmesh.resources.kinds import AGENT, REGISTRY, Kind
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec

_UNREADABLE = Problem("Unreadable", "This version of ctxmesh cannot read its spec. Upgrade, or apply it again.")


@dataclass
class Report:
    """What one pass changed, and what went wrong."""

    namespace: str
    changes: list[str] = field(default_factory=list)
    """What was written, on either side."""
    problems: dict[Key, Problem] = field(default_factory=dict)
    unread: dict[Type, Problem] = field(default_factory=dict)
    """The types that could not be read. Nothing of them was changed."""
    should_retry: bool = False

    def complaints(self) -> list[str]:
        where = f"{self.namespace}: " if self.namespace else ""
        unread = [f"{where}{each.message}" for each in self.unread.values()]
        return unread + [
            f"{where}{kind}/{name}: {each.message}"
            for (kind, name), each in self.problems.items()
            if each not in self.unread.values()
        ]


def run(cluster: Cluster, scope: Scope, namespace: str, prune_orphans: bool = False) -> Report:
    # Copies of the job take turns, so that none acts on a list which is older than another's writes.
    with postgres.exclusive(f"ctxmesh mirror {namespace}"):
        identity.require(cluster, scope)  # each time, since a cluster can be built anew at the same address
        return _Pass(cluster, scope, namespace, prune_orphans).run()


def _unreadable(catalog: Catalog, kind: Kind) -> list[str]:
    return sorted(name for spec_type, name in catalog.unreadable if name and spec_type is kind.spec)


class _Pass:
    def __init__(self, cluster: Cluster, scope: Scope, namespace: str, prune_orphans: bool) -> None:
        self._cluster = cluster
        self._prune_orphans = prune_orphans
        self._scope = scope
        self._namespace = namespace
        self._writer = Writer(cluster, namespace, prune_orphans)
        self._report = Report(namespace, self._writer.writes)
        self._now = timezone.now()
        self._namespace_uid: str | None = None
        self._homes: dict[str, str | None] = {}

    def run(self) -> Report:
        report, complete = self._report, False
        try:
            rejected = self._import()
            if self._namespace:
                catalog = catalogs.current(self._namespace)
                for kind in kinds.within(self._namespace):
                    self._report_problems(kind, dict.fromkeys(_unreadable(catalog, kind), _UNREADABLE))
                self._run_agents(catalog, self._isolate(catalog))
            rows = self._scope.rows(self._namespace)
            for kind in kinds.within(self._namespace):
                self._export(kind, [row for key, row in rows.items() if key[0] == kind.name], rejected)
            complete = not report.unread
        finally:
            self._writer.save_ledger(complete)
        report.should_retry = self._writer.has_failed or not complete
        return report

    def _import(self) -> dict[Key, Problem]:
        """Store what was changed with kubectl, and return the objects whose contents were not taken."""
        listed = {kind.name: Type.of(kind) for kind in kinds.within(self._namespace) if not self._read(Type.of(kind))}
        for type_ in listed.values():
            self._writer.live[type_] = {
                name: each
                for name, each in self._writer.live[type_].items()
                if self._scope.covers(self._namespace, each.get("spec"))
            }
        live = {(kind, name): each for kind, type_ in listed.items() for name, each in self._writer.live[type_].items()}
        rows = {key: row for key, row in self._scope.rows(self._namespace).items() if key[0] in listed}
        from_kubectl = {key[0] for key, row in rows.items() if row.origin == Origin.KUBERNETES}
        self._read_homes(from_kubectl | {key[0] for key, each in live.items() if not is_ours(each)})
        found = imports.changes(rows, live, self._may_remove)
        rejected = imports.store(self._namespace, found)
        self._report.changes += [f"removed {row.kind.name} {row.name!r}" for row in found.gone]
        self._report.changes += [
            f"stored {each.kind.name} {each.name!r}" for each in found.manifests if each.key[1:] not in rejected
        ]
        self._report.problems |= rejected | found.orphans
        return rejected

    def _read_homes(self, kind_names: Collection[str]) -> None:
        """Read the uids of the namespace and the definitions.

        This follows the lists: a home that is whole now was whole when its objects were listed.
        """
        with self._reading(NAMESPACE):
            self._namespace_uid = identity.of_namespace(self._cluster, self._namespace)
        with self._reading(DEFINITION):
            for kind in kinds.within(self._namespace):
                if kind.name in kind_names:
                    self._homes[kind.name] = identity.home(self._cluster, kind, self._namespace_uid)

    def _may_remove(self, row: Resource) -> bool:
        home = self._homes.get(row.kind.name)
        return self._prune_orphans or (home is not None and home == row.sync.get("home"))

    def _isolate(self, catalog: Catalog) -> Problem | None:
        """Write the network policies. Return why the agents are not known to be closed, if they are not."""
        writer, registries, agents = self._writer, catalog.all(RegistrySpec), catalog.all(AgentSpec)
        unread = {type_: self._read(type_) for type_ in POLICIES}
        has_calico = CALICO_POLICY in writer.live or unread[CALICO_POLICY] is not None
        wanted = self._scope.policies(self._namespace, has_calico)
        # The baseline is never pruned: pods outlive their Deployment, and once they are gone it selects nothing.
        if not (registries or agents or any(writer.ours(type_) for type_ in POLICIES)):
            return None
        if problem := unread[wanted.type] or self._close(wanted):
            self._report_problems(REGISTRY, dict.fromkeys(registries, problem))
        if not unread[wanted.type]:
            members = {name: set(catalog.members(name)) for name in registries}
            self._report.problems = membership.update(writer, wanted, members) | self._report.problems
        if not problem:
            [other] = set(POLICIES) - {wanted.type}
            self._note_leftovers(other, writer.prune(other, keep=()))
        return problem

    def _close(self, policies: Policies) -> Problem | None:
        """Write the policies that are over every agent."""
        problem = self._writer.put(policies.type, [policies.baseline()]).get(BASELINE)
        if problem or policies.type != CALICO_POLICY:
            return problem
        with self._reading(TIER):
            if not self._cluster.serves(TIER):
                return None
            if not self._cluster.get(TIER, "", TIER_NAME):  # one that exists keeps the order that its operator gave it
                self._cluster.create_if_absent(TIER, "", tier())
                self._report.changes.append(f"wrote {TIER.kind} {TIER_NAME!r}")
        return self._report.unread.get(TIER) or self._writer.put(policies.type, [policies.egress()]).get(EGRESS)

    def _run_agents(self, catalog: Catalog, left_open: Problem | None) -> None:
        writer, rendered = self._writer, self._scope.workloads(self._namespace)
        wanted = {name: rendered.of_agent(name, spec) for name, spec in catalog.all(AgentSpec).items() if spec.image}
        agents = {workloads.name_for(name): name for name in wanted}
        # An agent that this version cannot read has not been deleted, so its workload and its URL stay as they are.
        unreadable = _unreadable(catalog, AGENT)
        for type_ in WORKLOADS:
            objects = [each[type_] for each in wanted.values() if type_ in each]
            if problem := self._read(type_) or left_open:
                self._report_problems(AGENT, {agents[each["metadata"]["name"]]: problem for each in objects})
            else:
                # An autoscaler must not take hold of someone else's Deployment of the same name.
                deployed = agents if type_ == DEPLOYMENT else writer.ours(DEPLOYMENT)
                problems = writer.put(type_, [each for each in objects if each["metadata"]["name"] in deployed])
                self._report_problems(AGENT, {agents[name]: problem for name, problem in problems.items()})
            keep = [*(each["metadata"]["name"] for each in objects), *map(workloads.name_for, unreadable)]
            self._note_leftovers(type_, writer.prune(type_, keep))

        if DEPLOYMENT in writer.live and SERVICE in writer.live and (self._namespace_uid or self._prune_orphans):
            served = writer.ours(DEPLOYMENT).keys() & writer.ours(SERVICE).keys()
            self._publish({agent: rendered.url(agent) for name, agent in agents.items() if name in served}, unreadable)

    def _publish(self, urls: Mapping[str, str], untouched: Collection[str]) -> None:
        known = rows_of(AGENT, self._namespace).exclude(name__in=untouched).values_list("name", "status")
        if changed := {name: urls.get(name) for name, status in known if status.get("url") != urls.get(name)}:
            resources.set_urls(self._namespace, changed)

    def _export(self, kind: Kind, rows: list[Resource], rejected: Mapping[Key, Problem]) -> None:
        writer, type_ = self._writer, Type.of(kind)
        if problem := self._report.unread.get(type_):
            self._report_problems(kind, {row.name: problem for row in rows})
            self._note_sync(kind, rows)
            return
        refused = {name: problem for (of, name), problem in rejected.items() if of == kind.name}
        owned = [row for row in rows if row.origin == Origin.API and row.name not in refused]
        self._report_problems(kind, writer.put(type_, map(copies.of, owned)))
        self._report_problems(kind, writer.prune(type_, keep=[*(row.name for row in rows), *refused]))
        self._note_sync(kind, rows)

        live = writer.live[type_]
        statuses = {
            row.name: copies.status(row, live[row.name])
            for row in rows
            if row.name in live and copies.stands_for(live[row.name], row)
        }
        statuses |= {name: copies.rejection(live[name], problem, self._now) for name, problem in refused.items()}
        self._report_problems(kind, writer.set_statuses(type_, statuses))

    def _note_sync(self, kind: Kind, rows: list[Resource]) -> None:
        live, changed = self._writer.live.get(Type.of(kind), {}), []
        for row in rows:
            problem = self._report.problems.get((kind.name, row.name))
            note = copies.sync_note(row, live.get(row.name), self._homes.get(kind.name), problem, self._now)
            if note != row.sync:
                row.sync = note
                changed.append(row)
        rows_of(kind, self._namespace).bulk_update(changed, ["sync"], batch_size=200)

    def _read(self, type_: Type) -> Problem | None:
        """List a type's objects, and return the problem if that fails. That a cluster has no Calico is no problem."""
        try:
            self._writer.read(type_)
        except Refused as refusal:
            if type_ == CALICO_POLICY and (refusal.status == 404 or self._scope.policy_type != CALICO_POLICY):
                return None
            cause = "apply the definitions in k8s/crds" if refusal.status == 404 and type_.is_resource else refusal
            self._report.unread[type_] = Problem(
                "Refused", f"Cannot list {type_.plural} of {type_.api_version}: {cause}"
            )
        return self._report.unread.get(type_)

    @contextmanager
    def _reading(self, type_: Type) -> Iterator[None]:
        """Report a refusal, and let the pass go on without the answer."""
        try:
            yield
        except Refused as refusal:
            self._report.unread[type_] = Problem("Refused", f"The cluster refused access to {type_.plural}: {refusal}")

    def _report_problems(self, kind: Kind, problems: Mapping[str, Problem]) -> None:
        """Add problems to the report. A resource keeps its first, since later ones tend to follow from it."""
        for name, problem in problems.items():
            self._report.problems.setdefault((kind.name, name), problem)

    def _note_leftovers(self, type_: Type, problems: Mapping[str, Problem]) -> None:
        """Report the objects that could not be pruned under their own names, since they have no resource left."""
        self._report.problems |= {(type_.kind, name): problem for name, problem in problems.items()}
