"""This module checks an AgentRegistry's id, members and roles."""

from collections.abc import Iterator

from ctxmesh.access import BUILT_IN_ROLES
from ctxmesh.errors import Fault, Path
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.verdicts import MAX_FAULTS, Verdict
from ctxmesh.spelling import suggestion


def check_registry(name: str, spec: RegistrySpec, catalog: Catalog) -> Verdict:
    verdict = Verdict(status={"members": catalog.members(name)})
    registry_id = spec.registry_id or name
    if (holder := catalog.registry_with_id(registry_id)) != name:
        verdict.reason = "DuplicateRegistryId"
        verdict.faults.append(
            Fault(("spec", "registryId"), f"the registry {holder!r} already has the id {registry_id!r}")
        )
    for agent in catalog.selected_by(name):
        if (home := catalog.registry_of(agent)) != name:
            verdict.reason = "MultiRegistryConflict"
            message = f"selects the agent {agent!r}, which stays with the older registry {home!r}"
            verdict.faults.append(Fault(("spec", "memberSelector"), message))
    for index, rule in enumerate(spec.role_policy or []):
        if len(verdict.faults) >= MAX_FAULTS:
            break
        at = ("spec", "rolePolicy", index)
        verdict.faults += undeclared_role((*at, "from"), rule.from_, name, spec)
        for position, role in enumerate(rule.to):
            verdict.faults += undeclared_role((*at, "to", position), role, name, spec)
    return verdict


def undeclared_role(path: Path, role: str, registry: str, spec: RegistrySpec) -> Iterator[Fault]:
    if role not in (roles := [*BUILT_IN_ROLES, *spec.roles]):
        yield Fault(path, f"the registry {registry!r} has no role {role!r} in its roles{suggestion(role, roles)}")
