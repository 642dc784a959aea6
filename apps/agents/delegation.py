"""The `delegate_to` tool."""

from collections.abc import Sequence
from dataclasses import replace

from apps.agents import drafts, identity, routing
from apps.agents.replies import Result, ToolCall, error_result
from apps.agents.routing import DELEGATE, Refused
from apps.runs import ids
from apps.runs.brief import Seating
from apps.runs.engine import budgets
from apps.runs.engine.budgets import Limit
from apps.runs.engine.outcomes import Draft
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from ctxmesh import access, jsontext
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamMember
from ctxmesh.specs.workflow import WorkflowSpec


def offer(catalog: Catalog, run: Run) -> list[Json]:
    place = routing.place(catalog, run.brief.get("seating"))
    if place is None or not place[1].delegate_to:
        return []
    team, seat = place
    description = (
        "Ask a member of your team to do a task, and get its answer back. You stay in charge. "
        f"Calls made in the same turn run in parallel. The members:\n{routing.menu(catalog, team, seat.delegate_to)}"
    )
    task = {"type": "string", "description": "All that the member needs to know: it sees nothing else."}
    for name in seat.delegate_to:
        workflow = catalog.all(WorkflowSpec).get(team.members[name].workflow or "") if name in team.members else None
        if workflow:
            task.pop("type", None)  # a workflow's input is seldom text
        if workflow and workflow.input_schema:
            schema = jsontext.dumps(workflow.input_schema).decode()
            task["description"] += f" For {name}, a value that fits this JSON Schema: {schema}"
    properties = {"sub_agent": {"type": "string", "enum": list(seat.delegate_to)}, "task": task}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return [{"name": DELEGATE, "description": description, "parameters": parameters}]


def start(tree: Tree, run: Run, calls: Sequence[ToolCall]) -> list[Draft]:
    """Drafts for the calls that are allowed and fit the budget. The rest get their refusal as their result."""
    limits = budgets.tightest(tree, run), budgets.room_in_tenant(tree), *_team_limits(tree, run)
    room = min(limits, key=lambda limit: limit.left)
    children: list[Draft] = []
    for call in calls:
        try:
            draft = _draft(tree.catalog, run, call)
            if len(children) >= room.left:
                raise Refused(room.code, f"{room.message} Go on with what you have.", draft.agent or draft.workflow)
        except Refused as refused:
            routing.refuse(tree, run, call, refused)
            continue
        call["child"] = run.children + len(children)
        children.append(draft)
        child_id = str(ids.child_id(run.id, call["child"]))
        data = {"from": run.agent, "to": draft.agent or draft.workflow, "callId": call["id"], "childRunId": child_id}
        tree.emit(run, "delegation", data)
    _cap_holder(tree, run).delegations += len(children)
    run.state["reserved"] = len(children)
    return children


def settle(tree: Tree, run: Run, succeeded: bool, count: int = 1) -> None:
    """Only a delegation that succeeds keeps its place under `maxDelegations`."""
    run.state["reserved"] -= count
    if not succeeded:
        _cap_holder(tree, run).delegations -= count


def result(tree: Tree, run: Run, call: ToolCall) -> Result:
    child = tree.get(ids.child_id(run.id, call["child"]))
    if failure := child.failure:
        return error_result(failure.type, f"{child.label} failed: {failure.message}")
    return Result(content=tree.read(child.id, "output"), isError=False)


def _draft(catalog: Catalog, run: Run, call: ToolCall) -> Draft:
    place = routing.place(catalog, run.brief.get("seating"))
    if place is None:
        raise Refused("unknown_tool", f"You are in no team, so there is no {DELEGATE}. Do the work yourself.")
    team, seat = place
    target = routing.find_target(team, seat.delegate_to, call, "sub_agent")
    if call["arguments"].get("task") is None:
        raise Refused("invalid_arguments", "Say what is to be done, in task.", target.agent or target.workflow)
    routing.check_target(catalog, run, team, seat.delegate_to, target)
    draft = _draft_for(catalog, run, target, call["arguments"]["task"])
    if draft.brief.setdefault("registry", team.registry_ref) != team.registry_ref:
        raise Refused("cross_registry_denied", f"{target.name!r} belongs to another registry.", target.workflow)
    path, scopes = identity.path_through(run), identity.scopes_of(catalog, run)
    return replace(draft, brief={**draft.brief, "path": path, "scopes": scopes})


def _draft_for(catalog: Catalog, run: Run, target: TeamMember, task: Json) -> Draft:
    if target.agent:
        if cycle := access.check_path(identity.path_through(run), target.agent):
            raise Refused(cycle.code, cycle.message, target.agent)
        through = Seating(team=run.brief["seating"]["team"], seat=target.name)
        return drafts.for_agent(catalog, target.agent, task, through)
    try:
        return drafts.for_workflow(catalog, target.workflow or "", task)
    except Refusal as refusal:
        code = "invalid_arguments" if refusal.code == "invalid_input" else "unknown_target"
        raise Refused(code, refusal.message, target.workflow) from None


def _team_limits(tree: Tree, run: Run) -> list[Limit]:
    fan_out, holder = run.brief.get("fan_out", 0), _cap_holder(tree, run)
    cap = holder.brief.get("max_delegations", 0)
    return [
        Limit(fan_out, "fan_out_exceeded", f"At most {fan_out} delegations run in one turn (maxFanOut)."),
        Limit(cap - holder.delegations, "delegation_cap_exceeded", f"One message gets {cap} (maxDelegations)."),
    ]


def _cap_holder(tree: Tree, run: Run) -> Run:
    """The highest run with a cap, so that a nested team counts toward the conversation's."""
    return next((each for each in reversed(list(tree.enclosing(run))) if "max_delegations" in each.brief), run)
