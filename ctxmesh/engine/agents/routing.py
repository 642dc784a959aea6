"""What `delegate_to` and `handoff_to` share: finding the target in today's team, and refusing in words for a model."""

from collections.abc import Sequence

from ctxmesh import access
from ctxmesh.engine.agent_requests import TeamMemberRef
from ctxmesh.engine.agents.replies import ToolCall, error_result
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec

DELEGATE, HAND_OFF, ASK = "delegate_to", "handoff_to", "ask_person"


class RouteError(Exception):
    """A tool call that will not be carried out. The agent gets it as the call's result, and the run goes on."""

    def __init__(self, code: str, message: str, target: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.target = code, message, target


def refuse(uow: UnitOfWork, run: Run, call: ToolCall, error: RouteError) -> None:
    call["result"] = error_result(error.code, error.message)
    data = {"from": run.agent, "to": error.target, "code": error.code, "message": error.message}
    uow.emit(run, "route_error", {**data, "tool": call["name"], "callId": call["id"]})


def resolve(catalog: Catalog, member: TeamMemberRef | None) -> tuple[TeamSpec, TeamMember] | None:
    """Find a member in today's team. Return None if the team or the member has gone since."""
    if member and (team := catalog.get(TeamSpec, member["team"])) and member["name"] in team.members:
        return team, team.members[member["name"]]
    return None


def find_target(team: TeamSpec, allowed: Sequence[str], call: ToolCall, field: str) -> TeamMember:
    name = call["arguments"].get(field)
    if not isinstance(name, str):
        raise RouteError("invalid_arguments", f"{field} must be a name, as a string. {_choices(allowed)}")
    if name not in team.members:
        raise RouteError("unknown_target", f"The team has no {name[:100]!r}. {_choices(allowed)}", name[:100])
    return team.members[name]


def check_target(catalog: Catalog, run: Run, team: TeamSpec, allowed: Sequence[str], target: TeamMember) -> None:
    callee = target.agent or target.workflow
    if target.name not in allowed:
        raise RouteError("target_not_allowed", f"You may not pass this to {target.name!r}. {_choices(allowed)}", callee)
    if catalog.registry_of(run.agent or "") != team.registry_ref:
        raise RouteError("cross_registry_denied", "You have left the team's registry. Do the work yourself.", callee)
    if target.agent:
        sender, receiver = catalog.party(run.agent or ""), catalog.party(target.agent)
        if sender is None or receiver is None:
            raise RouteError("unknown_target", f"{target.name!r} no longer exists. Go on without it.", callee)
        if denial := access.check_call(sender, receiver):
            raise RouteError(denial.code, denial.message, callee)


def describe(catalog: Catalog, team: TeamSpec, names: Sequence[str]) -> str:
    """List the targets, one to a line, for a tool's description."""
    lines = []
    for member in filter(None, map(team.members.get, names)):
        spec = catalog.get(AgentSpec, member.agent or "") or catalog.get(WorkflowSpec, member.workflow or "")
        description = member.description or (spec.description if spec else "")
        lines.append(f"- {member.name}: {description}" if description else f"- {member.name}")
    return "\n".join(lines)


def _choices(allowed: Sequence[str]) -> str:
    return f"The valid names are: {', '.join(allowed)}." if allowed else "You have no target: do the work yourself."
