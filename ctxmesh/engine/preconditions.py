"""What must hold of a resource before a run of it is created. Each function raises a `Refusal` if it does not."""

from ctxmesh.errors import Refusal, did_you_mean
from ctxmesh.roles import Caller, closed_to_guests
from ctxmesh.shapes import Shape
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec


def first_agent(catalog: Catalog, caller: Caller, agent: str | None, team: str | None) -> str:
    """Return the agent that work for an agent or a team starts with, if it can."""
    if team is not None:
        require_open(catalog, caller, TeamSpec, "team", team)
        require_sound(catalog, TeamSpec, "team", team)
        agent = catalog.all(TeamSpec)[team].supervisor.agent_ref
    else:
        require_open(catalog, caller, AgentSpec, "agent", agent or "")
    assert agent is not None
    require_sound(catalog, AgentSpec, "agent", agent)
    if team is None:
        require_direct(catalog, caller, agent)
    require_endpoint(catalog, agent)
    return agent


def require_open(
    catalog: Catalog, caller: Caller, spec_type: type[AgentSpec | TeamSpec | WorkflowSpec], noun: str, name: str
) -> None:
    """Refuse a guest whatever lacks `guests: true`. What does not exist gets the same answer, and no hint."""
    if caller.is_guest(catalog.namespace) and not getattr(catalog.get(spec_type, name), "guests", False):
        raise closed_to_guests(f"The {noun} {name!r}")


def require_still_open(catalog: Catalog, caller: Caller, team: str) -> None:
    """Refuse a guest's message unless they could open its conversation today: with the team, or with its supervisor."""
    spec = catalog.all(TeamSpec)[team]
    lead = catalog.get(AgentSpec, spec.supervisor.agent_ref)
    if not (lead and lead.guests and lead.direct_invoke):
        require_open(catalog, caller, TeamSpec, "team", team)


def require_sound(catalog: Catalog, spec_type: type[Shape], noun: str, name: str) -> None:
    if fault := catalog.fault(spec_type, name):
        raise Refusal(422, "unsound", f"The {noun} {name!r} is unsound: {fault}")
    if catalog.get(spec_type, name) is None:
        hint = did_you_mean(name, catalog.all(spec_type))
        raise Refusal(404, "not_found", f"The {noun} {name!r} was not found in {catalog.namespace!r}{hint}.")


def require_direct(catalog: Catalog, caller: Caller, agent: str) -> None:
    spec = catalog.get(AgentSpec, agent)
    if spec and not spec.direct_invoke and not caller.can_edit(catalog.namespace):
        message = f"{agent!r} has directInvoke: false, so a runner reaches it only through a stored workflow or team."
        raise Refusal(403, "direct_invoke_denied", message)


def require_endpoint(catalog: Catalog, agent: str) -> None:
    if (AgentSpec, agent) in catalog.unreadable:
        require_sound(catalog, AgentSpec, "agent", agent)
    spec = catalog.get(AgentSpec, agent)
    if spec is None or not (spec.model or catalog.endpoint(agent)):
        message = f"The agent {agent!r} has no endpoint yet: no cluster has deployed its image."
        raise Refusal(422, "no_endpoint", message)
