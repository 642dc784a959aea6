"""The sync job makes a pass over every managed namespace, or previews what such a pass would write."""

from collections.abc import Iterator
from contextlib import closing

from apps.kubernetes import copies, passes
from apps.kubernetes.cluster import Cluster, Refused
from apps.kubernetes.objects import CALICO_POLICY, Type
from apps.kubernetes.passes import Report
from apps.kubernetes.policies import tier
from apps.kubernetes.scope import Scope
from apps.registry import catalogs
from apps.registry.models import Origin
from ctxmesh.jsontext import Json
from ctxmesh.resources import kinds
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.registry import RegistrySpec


def sync(scope: Scope, prune_orphans: bool = False) -> list[Report]:
    if scope.is_empty:
        return []
    with closing(Cluster()) as cluster:
        return [passes.run(cluster, scope, each, prune_orphans) for each in sorted(namespaces(cluster, scope))]


def namespaces(cluster: Cluster, scope: Scope) -> set[str]:
    found = scope.known_namespaces()
    if scope.names is None:
        for kind in kinds.ALL:
            if kind.namespaced:
                try:
                    found |= cluster.namespaces_with(Type.of(kind))
                except Refused as refusal:
                    if refusal.status != 404:  # a missing definition hides nothing, and each pass reports it
                        raise
    return found


def preview(scope: Scope) -> Iterator[Json]:
    """Yield the objects that the cluster should hold, in an order that is safe to apply. It asks no cluster."""
    has_calico = scope.policy_type == CALICO_POLICY
    if has_calico and not scope.is_empty:
        yield tier()
    for namespace in [] if scope.is_empty else sorted(scope.known_namespaces()):
        yield from (copies.of(row) for row in scope.rows(namespace).values() if row.origin == Origin.API)
        if not namespace:
            continue
        catalog, policies, workloads = (
            catalogs.current(namespace),
            scope.policies(namespace),
            scope.workloads(namespace),
        )
        registries, agents = catalog.all(RegistrySpec), catalog.all(AgentSpec)
        if registries or agents:
            yield policies.baseline()
            if has_calico:
                yield policies.egress()
        yield from (policies.of_registry(name, catalog.members(name)) for name in sorted(registries))
        for name in sorted(agents):
            if agents[name].image:
                yield from workloads.of_agent(name, agents[name]).values()
