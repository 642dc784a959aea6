"""This module checks an AgentTeam's members and the edges between them."""

from collections.abc import Iterator
from itertools import permutations
from operator import attrgetter

from ctxmesh.access import check_call
from ctxmesh.errors import Fault, Path
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.checks.references import dangling
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.team import RosterEntry, Supervisor, TeamMember, TeamSpec
from ctxmesh.specs.verdicts import MAX_FAULTS, Advice, Verdict
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.spelling import suggestion


def check_team(name: str, spec: TeamSpec, catalog: Catalog) -> Verdict:
    faults = [*dangling(("spec", "registryRef"), "AgentRegistry", spec.registry_ref, catalog.all(RegistrySpec))]
    if (older := catalog.team_supervised_by(spec.lead.name)) != name:
        message = f"{spec.lead.name!r} already supervises the team {older!r}, and an agent supervises one at most"
        faults.append(Fault(("spec", "supervisor", "agentRef"), message))
    faults += _name_faults(spec)
    warnings = [*_unreachable(spec), *_transfer_mesh(spec)]
    for path, member_name, written in _written_members(spec):
        if len(faults) >= MAX_FAULTS:
            break
        faults += _membership_faults(path, written, spec.registry_ref, catalog)
        faults += _target_faults(path, written, spec, catalog)
        warnings += _dual_listed(path, member_name, written)
        warnings += _denied_edges(path, spec.members[member_name], spec, catalog)
    return Verdict(faults, warnings)


def _written_members(spec: TeamSpec) -> Iterator[tuple[Path, str, Supervisor | RosterEntry]]:
    yield ("spec", "supervisor"), spec.lead.name, spec.supervisor
    for index, entry in enumerate(spec.roster):
        yield ("spec", "roster", index), entry.name, entry


def _name_faults(spec: TeamSpec) -> Iterator[Fault]:
    holders = {spec.lead.name: "the supervisor"}
    for index, entry in enumerate(spec.roster):
        if entry.name in holders:
            yield Fault(("spec", "roster", index, "name"), f"{holders[entry.name]} already goes by {entry.name!r}")
        holders.setdefault(entry.name, f"roster[{index}]")


def _membership_faults(
    path: Path, member: Supervisor | RosterEntry, registry: str, catalog: Catalog
) -> Iterator[Fault]:
    if agent := member.agent_ref:
        at = (*path, "agentRef")
        yield from dangling(at, "AgentDeployment", agent, catalog.all(AgentSpec))
        if agent in catalog.all(AgentSpec) and catalog.registry_of(agent) != registry:
            yield Fault(at, f"the agent {agent!r} is not a member of the registry {registry!r}")
    elif isinstance(member, RosterEntry) and (name := member.workflow_ref):
        at, workflows = (*path, "workflowRef"), catalog.all(WorkflowSpec)
        yield from dangling(at, "Workflow", name, workflows)
        if name in workflows and workflows[name].registry_ref != registry:
            yield Fault(at, f"the workflow {name!r} does not belong to the registry {registry!r}")
        if member.delegate_to or member.transfer_to:
            yield Fault(path, "a workflow calls only its own steps; remove its delegateTo and transferTo")


def _target_faults(path: Path, member: Supervisor | RosterEntry, spec: TeamSpec, catalog: Catalog) -> Iterator[Fault]:
    for field, names in (("delegateTo", member.delegate_to or []), ("transferTo", member.transfer_to)):
        for index, name in enumerate(names):
            at, target = (*path, field, index), spec.members.get(name)
            if target is None:
                yield Fault(at, f"{name!r} is not in the team{suggestion(name, spec.members)}")
            elif field == "transferTo" and (obstacle := _transfer_obstacle(target, catalog)):
                yield Fault(at, f"{name!r} is {obstacle}, which cannot take a transfer; list it in delegateTo")


def _transfer_obstacle(target: TeamMember, catalog: Catalog) -> str | None:
    if target.agent is None:
        return "a workflow"
    agent = catalog.get(AgentSpec, target.agent)
    return "an external agent" if agent and agent.external else None


def _unreachable(spec: TeamSpec) -> Iterator[Advice]:
    """Follow the transfers, and then the delegations. An agent that is delegated to cannot transfer."""
    reached = [spec.lead]
    for targets_of in (attrgetter("transfer_to"), attrgetter("delegate_to")):
        for member in reached:
            targets = (spec.members[name] for name in targets_of(member) if name in spec.members)
            reached += [target for target in targets if target not in reached]
    for index, entry in enumerate(spec.roster):
        if spec.members[entry.name] not in reached:
            message = f"no chain of transfers, and then of delegations, leads from the supervisor to {entry.name!r}"
            yield Advice("unreachable_agent", message, ("spec", "roster", index))


def _dual_listed(path: Path, name: str, member: Supervisor | RosterEntry) -> Iterator[Advice]:
    for target in dict.fromkeys(member.transfer_to):
        if target in (member.delegate_to or []):
            message = f"{name!r} may both delegate and transfer to {target!r}; if either would do, keep delegation"
            yield Advice("dual_listed", message, (*path, "transferTo"))


def _transfer_mesh(spec: TeamSpec) -> Iterator[Advice]:
    """Warn of three agents that can each transfer to both others. Specialists that only hand back are no mesh."""
    mutual = {
        name: [other for other in member.transfer_to if other != name and _transfers(spec, other, name)]
        for name, member in spec.members.items()
    }
    meshed = [
        name
        for name, peers in mutual.items()
        if any(second in mutual[first] for first, second in permutations(peers, 2))
    ]
    if meshed:
        message = f"{', '.join(meshed)} transfer to one another, so a user can be passed around; prefer delegation"
        yield Advice("transfer_mesh", message, ("spec", "roster"))


def _transfers(spec: TeamSpec, source: str, target: str) -> bool:
    return source in spec.members and target in spec.members[source].transfer_to


def _denied_edges(path: Path, member: TeamMember, spec: TeamSpec, catalog: Catalog) -> Iterator[Advice]:
    """Warn of edges that the team allows, but that the registry's roles or an allowlist would refuse at run time."""
    caller = catalog.party(member.agent or "")
    for name in dict.fromkeys((*member.delegate_to, *member.transfer_to)):
        callee = catalog.party(spec.members[name].agent or "") if name in spec.members else None
        if caller and callee and (denial := check_call(caller, callee)) and denial.code != "cross_registry_denied":
            yield Advice("call_denied", f"calls from {member.name!r} to {name!r} will be refused: {denial.code}", path)
