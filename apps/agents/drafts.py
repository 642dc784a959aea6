"""Drafts of the runs that an agent or a team gives rise to."""

from collections.abc import Callable

from apps.runs.brief import Brief, Seating, pin_budget
from apps.runs.engine.outcomes import Draft
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamSpec

EXECUTOR = "agent"

WorkflowDrafter = Callable[[Catalog, str, Json], Draft]
"""Takes a stored workflow's name and an input. Raises a `Refusal` if that cannot be run."""

_drafters: dict[str, WorkflowDrafter] = {}


def register_workflows(drafter: WorkflowDrafter) -> None:
    _drafters["workflow"] = drafter


def for_workflow(catalog: Catalog, name: str, input: Json) -> Draft:
    return _drafters["workflow"](catalog, name, input)


def for_agent(catalog: Catalog, agent: str, input: Json, through: Seating | None = None) -> Draft:
    return Draft("agent", EXECUTOR, input, seat(catalog, agent, through), agent)


def seat(catalog: Catalog, agent: str, through: Seating | None = None) -> Brief:
    """A run works under the team that its agent supervises, else under the one through which it was reached."""
    if own := catalog.team_supervised_by(agent):
        return leading(catalog, Seating(team=own, seat=agent))
    if through and (team := catalog.get(TeamSpec, through["team"])):
        return Brief(seating=through, fan_out=team.spawn_budget.max_fan_out)
    return Brief()


def leading(catalog: Catalog, seating: Seating) -> Brief:
    """For a run at the head of its team's work, which holds the team's budget."""
    team = catalog.all(TeamSpec)[seating["team"]]
    return Brief(
        seating=seating,
        fan_out=team.spawn_budget.max_fan_out,
        budget=pin_budget(team.spawn_budget),
        max_delegations=team.routing.max_delegations,
    )
