"""What `delegate_to` and `handoff_to` share: finding the target in today's team, and refusing in words for a model."""

from collections.abc import Sequence

from apps.agents.replies import ToolCall, error_result
from apps.runs.brief import Seating
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import access
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec

DELEGATE, HAND_OFF = "delegate_to", "handoff_to"


class Refused(Exception):
    def __init__(self, code: str, message: str, target: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.target = code, message, target


def refuse(tree: Tree, run: Run, call: ToolCall, refused: Refused) -> None:
    call["result"] = error_result(refused.code, refused.message)
    data = {"from": run.agent, "to": refused.target, "code": refused.code, "message": refused.message}
    tree.emit(run, "route_error", {**data, "tool": call["name"], "callId": call["id"]})


def place(catalog: Catalog, seating: Seating | None) -> tuple[TeamSpec, TeamMember] | None:
    """None if the team or the seat has gone since."""
    if seating and (team := catalog.get(TeamSpec, seating["team"])) and seating["seat"] in team.members:
        return team, team.members[seating["seat"]]
    return None


def find_target(team: TeamSpec, allowed: Sequence[str], call: ToolCall, field: str) -> TeamMember:
    name = call["arguments"].get(field)
    if not isinstance(name, str):
        raise Refused("invalid_arguments", f"{field} must be a name, as a string. {choices(allowed)}")
    if name not in team.members:
        raise Refused("unknown_target", f"The team has no {name[:100]!r}. {choices(allowed)}", name[:100])
    return team.members[name]


def check_target(catalog: Catalog, run: Run, team: TeamSpec, allowed: Sequence[str], target: TeamMember) -> None:
    callee = target.agent or target.workflow
    if target.name not in allowed:
        raise Refused("target_not_allowed", f"You may not pass this to {target.name!r}. {choices(allowed)}", callee)
    if catalog.registry_of(run.agent or "") != team.registry_ref:
        raise Refused("cross_registry_denied", "You have left the team's registry. Do the work yourself.", callee)
    if target.agent:
        sender, receiver = catalog.party(run.agent or ""), catalog.party(target.agent)
        if sender is None or receiver is None:
            raise Refused("unknown_target", f"{target.name!r} no longer exists. Go on without it.", callee)
        if denial := access.check_call(sender, receiver):
            raise Refused(denial.code, denial.message, callee)


def choices(allowed: Sequence[str]) -> str:
    return f"The valid names are: {', '.join(allowed)}." if allowed else "You have no target: do the work yourself."


def menu(catalog: Catalog, team: TeamSpec, names: Sequence[str]) -> str:
    """The targets, one to a line, for a tool's description."""
    lines = []
    for seat in filter(None, map(team.members.get, names)):
        spec = catalog.get(AgentSpec, seat.agent) if seat.agent else catalog.all(WorkflowSpec).get(seat.workflow or "")
        description = seat.description or (spec.description if spec else "")
        lines.append(f"- {seat.name}: {description}" if description else f"- {seat.name}")
    return "\n".join(lines)
