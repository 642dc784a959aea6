"""The `handoff_to` tool."""

from ctxmesh.engine.agent_requests import TeamMemberRef
from ctxmesh.engine.agents import routing
from ctxmesh.engine.agents.replies import ToolCall
from ctxmesh.engine.agents.routing import HAND_OFF, RouteError
from ctxmesh.engine.conversations.state import EXECUTOR, Principal, context_of, speaking
from ctxmesh.engine.outcomes import HandOff, Origin, RunRequest
from ctxmesh.engine.runs import Run, RunContext
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


def offer(catalog: Catalog, run: Run) -> list[Json]:
    """Return the tool's definition, if the run's agent has anyone to hand off to."""
    found = routing.resolve(catalog, context_of(run).get("speaker"))
    if found is None or not found[1].transfer_to:
        return []
    team, member = found
    description = (
        "Give the conversation to another agent, who answers the user from now on. You get nothing back. "
        f"Make it the only call of its turn. The agents:\n{routing.describe(catalog, team, member.transfer_to)}"
    )
    properties = {
        "target_agent": {"type": "string", "enum": list(member.transfer_to)},
        "summary": {"type": "string", "description": "What the agent needs to know, if it gets no history."},
        "include_history": {"type": "boolean", "default": True},
    }
    parameters = {"type": "object", "properties": properties, "required": ["target_agent"]}
    return [{"name": HAND_OFF, "description": description, "parameters": parameters}]


def plan(uow: UnitOfWork, run: Run, call: ToolCall) -> HandOff:
    """Return what the call would do, or raise `RouteError`."""
    catalog, context = uow.catalog, context_of(run)
    found = routing.resolve(catalog, context.get("speaker"))
    if found is None:
        raise RouteError("handoff_not_available", "This conversation has no team to hand it to. Answer yourself.")
    team, member = found
    target = routing.find_target(team, member.transfer_to, call, "target_agent")
    agent, summary, with_history = target.agent, *map(call["arguments"].get, ("summary", "include_history"))
    if not isinstance(summary, str | None) or not isinstance(with_history, bool | None):
        raise RouteError("invalid_arguments", "summary must be a string, and include_history a boolean.", agent)
    if agent is None:
        message = f"{target.name!r} is a workflow. Delegate to it instead."
        raise RouteError("target_not_allowed", message, target.workflow)
    if (spec := catalog.get(AgentSpec, agent)) and spec.external:
        raise RouteError("external_target", f"{target.name!r} is external. Delegate to it instead.", agent)
    routing.check_target(catalog, run, team, member.transfer_to, target)
    if context["transfers"] >= (cap := team.routing.max_transfers):
        message = f"One message gets {cap} transfers (maxTransfers). Answer the user yourself."
        raise RouteError("transfer_cap_exceeded", message, agent)
    sender = Principal(user_id=run.user_id, username=run.username, scopes=context["scopes"])
    owner = context.get("owner") or sender
    for user in (owner, sender):
        if not catalog.may_run(user["user_id"]):
            message = f"{user['username']} may no longer start runs. Answer yourself."
            raise RouteError("caller_not_allowed", message, agent)

    speaker = TeamMemberRef(team=context["speaker"]["team"], name=target.name)
    following = speaking(catalog, agent, speaker, context["turn"], context["transfers"] + 1)
    if with_history is False:
        following.update({"summary": summary or "", "summary_by": run.agent or ""})
    origin = Origin(
        owner["user_id"],
        owner["username"],
        RunContext(scopes=owner["scopes"]),
        conversation_id=run.conversation_id,
        handoff_from_id=run.id,
    )
    return HandOff(RunRequest("agent", EXECUTOR, uow.payload(run.id, "input"), following, agent), origin)
