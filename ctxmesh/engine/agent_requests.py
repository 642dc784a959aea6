"""Requests for the runs of agents, each with its place in a team."""

from collections.abc import Sequence
from typing import TypedDict, cast

from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.runs import Run, RunContext, budget_of
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

EXECUTOR = "agent"


class TeamMemberRef(TypedDict):
    team: str
    name: str


class AgentContext(RunContext, total=False):
    member: TeamMemberRef
    """The team that the run works under, and the name that its agent has there."""
    fan_out: int
    max_delegations: int
    """The cap on the delegations below this run, unless a run above has one too."""
    message_headers: dict[str, Json]
    """For the envelope of a root that delivers an asynchronous message."""


def context_of(run: Run) -> AgentContext:
    return cast(AgentContext, run.context)


def for_agent(catalog: Catalog, agent: str, input: Json, through: TeamMemberRef | None = None) -> RunRequest:
    return RunRequest("agent", EXECUTOR, input, team_context(catalog, agent, through), agent)


def team_context(catalog: Catalog, agent: str, through: TeamMemberRef | None = None) -> AgentContext:
    """Put a run under the team that its agent supervises, or else under the one through which it was reached."""
    if own := catalog.team_supervised_by(agent):
        return leading(catalog, TeamMemberRef(team=own, name=agent))
    if through and (team := catalog.get(TeamSpec, through["team"])):
        return AgentContext(member=through, fan_out=team.spawn_budget.max_fan_out)
    return AgentContext()


def leading(catalog: Catalog, member: TeamMemberRef) -> AgentContext:
    """Return the context of a run at the head of its team's work, which holds the team's budget."""
    team = catalog.all(TeamSpec)[member["team"]]
    return AgentContext(
        member=member,
        fan_out=team.spawn_budget.max_fan_out,
        budget=budget_of(team.spawn_budget),
        max_delegations=team.routing.max_delegations,
    )


def narrowed(scopes: Sequence[str], agent: AgentSpec | None) -> list[str]:
    return [scope for scope in scopes if agent and (not agent.scopes or scope in agent.scopes)]


def scopes_of(catalog: Catalog, run: Run) -> list[str]:
    """Return what the run's agent may exercise, which is also the most that anything below it may."""
    return narrowed(run.context.get("scopes", []), catalog.get(AgentSpec, run.agent or ""))


def path_through(run: Run) -> list[str]:
    return [*run.context.get("path", []), *filter(None, [run.agent])]
