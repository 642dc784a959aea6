"""This module validates resources against the rest of their namespace. Nothing here touches the database."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ctxmesh.resources import conditions, kinds
from ctxmesh.resources.manifests import Manifest, contradictions
from ctxmesh.specs.catalog import Catalog, Entry
from ctxmesh.specs.verdicts import Verdict


def review(manifests: Sequence[Manifest]) -> list[Verdict]:
    """Return the verdict on each manifest, in order, as if these were all the resources that there are."""
    namespaces: dict[str, dict[tuple[str, str], Entry]] = defaultdict(dict)
    for manifest in manifests:
        namespaces[manifest.namespace].setdefault((manifest.kind.name, manifest.name), manifest.entry())
    judged = {namespace: judge(namespace, list(entries.values())) for namespace, entries in namespaces.items()}
    verdicts = [judged[manifest.namespace][manifest.kind.name, manifest.name] for manifest in manifests]
    for index, fault in contradictions(manifests):
        verdicts[index] = Verdict([fault])
    return verdicts


def judge(namespace: str, entries: Sequence[Entry]) -> dict[tuple[str, str], Verdict]:
    """Return the verdict on each resource of a namespace, by kind and name. Earlier verdicts play no part."""
    verdicts: dict[tuple[str, str], Verdict] = {}
    catalog = Catalog(namespace, entries)
    for kind in kinds.within(namespace):
        found = {(kind.name, name): kind.check(name, spec, catalog) for name, spec in catalog.all(kind.spec).items()}
        verdicts |= found
        if faults := {key: conditions.summary(verdict) for key, verdict in found.items() if verdict.faults}:
            entries = [replace(each, fault=faults.get((each.kind, each.name), each.fault)) for each in entries]
            catalog = Catalog(namespace, entries)
    return verdicts
