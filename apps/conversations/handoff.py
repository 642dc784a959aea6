"""The `handoff_to` tool."""

from apps.agents import routing
from apps.agents.replies import ToolCall
from apps.agents.routing import HAND_OFF, Refused
from apps.conversations import turns
from apps.runs.brief import Brief, Seating
from apps.runs.engine.outcomes import Draft
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog


def offer(catalog: Catalog, run: Run) -> list[Json]:
    place = routing.place(catalog, run.brief.get("speaker"))
    if place is None or not place[1].transfer_to:
        return []
    team, seat = place
    description = (
        "Give the conversation to another agent, who answers the user from now on. You get nothing back. "
        f"Make it the only call of its turn. The agents:\n{routing.menu(catalog, team, seat.transfer_to)}"
    )
    properties = {
        "target_agent": {"type": "string", "enum": list(seat.transfer_to)},
        "summary": {"type": "string", "description": "What the agent needs to know, if it gets no history."},
        "include_history": {"type": "boolean", "default": True},
    }
    parameters = {"type": "object", "properties": properties, "required": ["target_agent"]}
    return [{"name": HAND_OFF, "description": description, "parameters": parameters}]


def successor(tree: Tree, run: Run, call: ToolCall) -> Draft:
    catalog = tree.catalog
    place = routing.place(catalog, run.brief.get("speaker"))
    if place is None:
        raise Refused("handoff_not_available", "This conversation has no team to hand it to. Answer yourself.")
    team, seat = place
    target = routing.find_target(team, seat.transfer_to, call, "target_agent")
    summary, with_history = call["arguments"].get("summary"), call["arguments"].get("include_history")
    if not isinstance(summary, str | None) or not isinstance(with_history, bool | None):
        raise Refused("invalid_arguments", "summary must be a string, and include_history a boolean.", target.agent)
    if target.agent is None:
        raise Refused("target_not_allowed", f"{target.name!r} is a workflow. Delegate to it instead.", target.workflow)
    if (spec := catalog.get(AgentSpec, target.agent)) and spec.external:
        raise Refused("external_target", f"{target.name!r} is external. Delegate to it instead.", target.agent)
    routing.check_target(catalog, run, team, seat.transfer_to, target)
    if run.brief["transfers"] >= (most := team.routing.max_transfers):
        message = f"One message gets {most} transfers (maxTransfers). Answer the user yourself."
        raise Refused("transfer_cap_exceeded", message, target.agent)
    if (owner := run.brief.get("owner")) and not catalog.may_run(owner["user_id"]):
        raise Refused(
            "caller_not_allowed", f"{owner['username']} may no longer start runs. Answer yourself.", target.agent
        )
    if not catalog.may_run(run.user_id):
        raise Refused("caller_not_allowed", f"{run.username} may no longer start runs. Answer yourself.", target.agent)

    brief = turns.speaking(catalog, target.agent, Seating(team=run.brief["speaker"]["team"], seat=target.name))
    brief |= Brief(turn=run.brief["turn"], transfers=run.brief["transfers"] + 1)
    if with_history is False:
        brief |= Brief(summary=summary or "", summary_by=run.agent or "")
    return Draft("agent", turns.EXECUTOR, tree.read(run.id, "input"), brief, target.agent)
