"""The `delegate_to` tool."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import UUID

from ctxmesh import access, jsontext, schemas
from ctxmesh.engine import agent_requests, budgets, checks, ids, workflow_requests
from ctxmesh.engine.agent_requests import TeamMemberRef, context_of
from ctxmesh.engine.agents import routing
from ctxmesh.engine.agents.replies import Result, ToolCall, error_result
from ctxmesh.engine.agents.routing import DELEGATE, RouteError
from ctxmesh.engine.budgets import Limit
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.team import TeamMember
from ctxmesh.specs.workflow import WorkflowSpec


def offer(catalog: Catalog, run: Run) -> list[Json]:
    """Return the tool's definition, if the run's agent has anyone to delegate to."""
    found = routing.resolve(catalog, context_of(run).get("member"))
    if found is None or not found[1].delegate_to:
        return []
    team, member = found
    description = (
        "Ask a member of your team to do a task, and get its answer back. You stay in charge. Calls made in the same "
        f"turn run in parallel. The members:\n{routing.describe(catalog, team, member.delegate_to)}"
    )
    task = {"type": "string", "description": "All that the member needs to know: it sees nothing else."}
    for target in filter(None, map(team.members.get, member.delegate_to)):
        if workflow := catalog.get(WorkflowSpec, target.workflow or ""):
            task.pop("type", None)  # a workflow's input is seldom text
            if workflow.input_schema:
                schema = jsontext.dumps(workflow.input_schema).decode()
                task["description"] += f" For {target.name}, a value that fits this JSON Schema: {schema}"
    properties = {"sub_agent": {"type": "string", "enum": list(member.delegate_to)}, "task": task}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return [{"name": DELEGATE, "description": description, "parameters": parameters}]


def start(uow: UnitOfWork, run: Run, calls: Sequence[ToolCall]) -> list[RunRequest]:
    """Return a request for each call that is allowed and fits the budget. The rest get a refusal as their result."""
    planned = [_plan(uow.catalog, run, call) for call in calls]
    planned = _check_inputs(uow, planned)
    limits = budgets.tightest(uow, run), budgets.room_in_tenant(uow), *_team_limits(uow, run)
    room = min(limits, key=lambda limit: limit.left)
    children: list[RunRequest] = []
    for call, request in zip(calls, planned, strict=True):
        if isinstance(request, RouteError):
            routing.refuse(uow, run, call, request)
            continue
        target = request.agent or request.workflow
        if len(children) >= room.left:
            routing.refuse(uow, run, call, RouteError(room.code, f"{room.message} Go on with what you have.", target))
            continue
        if "retry_of" in call:
            request = uow.env.executors[request.executor].as_retry(uow, request, UUID(call["retry_of"]))
        call["child"] = run.children + len(children)
        children.append(request)
        child_id = str(ids.child_id(run.id, call["child"]))
        uow.emit(run, "delegation", {"from": run.agent, "to": target, "callId": call["id"], "childRunId": child_id})
    _cap_holder(uow, run).delegations += len(children)
    run.state["reserved"] = len(children)
    return children


def release(uow: UnitOfWork, run: Run, succeeded: bool, count: int = 1) -> None:
    """Account for delegations that have ended. Only one that succeeded keeps its place under `maxDelegations`."""
    run.state["reserved"] -= count
    if not succeeded:
        _cap_holder(uow, run).delegations -= count


def result(uow: UnitOfWork, child: Run) -> Result:
    if failure := child.failure:
        return error_result(failure.type, f"{child.label} failed: {failure.message}")
    return Result(content=uow.payload(child.id, "output"), isError=False)


def _plan(catalog: Catalog, run: Run, call: ToolCall) -> RunRequest | RouteError:
    found = routing.resolve(catalog, context_of(run).get("member"))
    if found is None:
        return RouteError("unknown_tool", f"You are in no team, so there is no {DELEGATE}. Do the work yourself.")
    team, member = found
    try:
        target = routing.find_target(team, member.delegate_to, call, "sub_agent")
        if call["arguments"].get("task") is None:
            raise RouteError("invalid_arguments", "Say what is to be done, in task.", target.agent or target.workflow)
        routing.check_target(catalog, run, team, member.delegate_to, target)
        request = _request(catalog, run, target, call["arguments"]["task"])
    except RouteError as error:
        return error
    if request.context.setdefault("registry", team.registry_ref) != team.registry_ref:
        return RouteError("cross_registry_denied", f"{target.name!r} belongs to another registry.", target.workflow)
    path, scopes = agent_requests.path_through(run), agent_requests.scopes_of(catalog, run)
    return replace(request, context={**request.context, "path": path, "scopes": scopes})


def _request(catalog: Catalog, run: Run, target: TeamMember, task: Json) -> RunRequest:
    if target.agent:
        if cycle := access.check_path(agent_requests.path_through(run), target.agent):
            raise RouteError(cycle.code, cycle.message, target.agent)
        through = TeamMemberRef(team=context_of(run)["member"]["team"], name=target.name)
        return agent_requests.for_agent(catalog, target.agent, task, through)
    try:
        return workflow_requests.nested(
            workflow_requests.pin_stored(catalog, target.workflow or ""), target.workflow or "", task
        )
    except Refusal as refusal:
        raise RouteError("unknown_target", refusal.message, target.workflow) from None


def _check_inputs(uow: UnitOfWork, planned: list[RunRequest | RouteError]) -> list[RunRequest | RouteError]:
    """Refuse each task that does not fit its workflow's `inputSchema`. All of a turn's are checked in one go."""
    cases = {
        index: (schema, each.input, each.workflow)
        for index, each in enumerate(planned)
        if isinstance(each, RunRequest)
        and each.pin
        and (schema := workflow_requests.spec_of(each).input_schema) is not None
    }

    def compute() -> dict[int, RouteError]:
        return {
            index: RouteError("invalid_arguments", workflow_requests.input_error(faults).message, workflow)
            for index, (schema, task, workflow) in cases.items()
            if (faults := schemas.mismatches(schema, task, ("input",)))
        }

    errors = uow.off_lock(checks.digest(jsontext.dumps(cases)), compute) if cases else {}
    return [errors.get(index, each) for index, each in enumerate(planned)]


def _team_limits(uow: UnitOfWork, run: Run) -> list[Limit]:
    fan_out, holder = context_of(run).get("fan_out", 0), _cap_holder(uow, run)
    cap = context_of(holder).get("max_delegations", 0)
    return [
        Limit(fan_out, "fan_out_exceeded", f"At most {fan_out} delegations run in one turn (maxFanOut)."),
        Limit(cap - holder.delegations, "delegation_cap_exceeded", f"One message gets {cap} (maxDelegations)."),
    ]


def _cap_holder(uow: UnitOfWork, run: Run) -> Run:
    """Return the highest run with a cap, so that a nested team counts toward the conversation's."""
    return next((each for each in reversed(list(uow.enclosing(run))) if "max_delegations" in each.context), run)
