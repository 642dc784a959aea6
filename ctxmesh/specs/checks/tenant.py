"""This module checks that no older Tenant already has a Tenant's namespaces."""

from ctxmesh.errors import Fault
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.tenant import TenantSpec
from ctxmesh.specs.verdicts import Verdict


def check_tenant(name: str, spec: TenantSpec, catalog: Catalog) -> Verdict:
    faults = [
        Fault(("spec", "namespaces", index), f"the namespace {namespace!r} stays with the older tenant {owner!r}")
        for index, namespace in enumerate(spec.namespaces)
        if (owner := catalog.tenant_of(namespace)) != name
    ]
    return Verdict(faults, reason="MultiTenantConflict")
