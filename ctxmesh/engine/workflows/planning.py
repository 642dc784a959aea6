"""Planning mode: an agent writes a workflow, mends its faults, and a person approves it. It then runs as a child."""

from dataclasses import replace
from functools import cache
from typing import cast

from ctxmesh import access, jsontext
from ctxmesh.engine import budgets, checks, workflow_requests
from ctxmesh.engine.agent_requests import AgentContext, path_through, scopes_of
from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.agents.invocation import Turn
from ctxmesh.engine.agents.replies import ToolCall, error_result
from ctxmesh.engine.outcomes import Ask, Decision, Fail, Finish, Outcome, RunRequest, Spawn, cancelled, fail
from ctxmesh.engine.pins import INLINE, Pin
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.workflow_requests import WorkflowContext
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import referenced_workflows

EXECUTOR = "planner"
MAX_REPAIRS = 2


class PlannerContext(AgentContext, total=False):
    indirect: bool
    """The plan may not use agents that have `directInvoke: false`."""


@cache
def spec_schema() -> Json:
    return WorkflowSpec.model_json_schema()


def as_planner(catalog: Catalog, caller: Caller, request: RunRequest) -> RunRequest:
    registry = catalog.registry_of(request.agent or "")
    if registry is None:
        raise Refusal(422, "unsound", f"{request.agent!r} belongs to no registry, so it has no agents to plan with.")
    own = PlannerContext(registry=registry, indirect=not caller.can_edit(catalog.namespace))
    return replace(request, executor=EXECUTOR, context=request.context | own)


class PlannerExecutor(AgentExecutor):
    checks_output = False  # a plan that does not fit goes back with its faults

    def output_schema(self, uow: UnitOfWork, run: Run, spec: AgentSpec) -> Json:
        return spec_schema()

    def extras(self, uow: UnitOfWork, run: Run) -> dict[str, Json]:
        registry, specs = run.context["registry"], uow.catalog.all(AgentSpec)
        agents = [
            {"name": name, "description": specs[name].description, "role": specs[name].role}
            | ({"outputSchema": schema} if (schema := specs[name].runtime.output_schema) else {})
            for name in uow.catalog.members(registry)
            if not _objection(uow.catalog, run, name, direct=True)
        ]
        return {"agents": agents, "registryRef": registry}

    def finish(self, uow: UnitOfWork, run: Run, output: Json) -> Outcome:
        catalog, input = uow.catalog, uow.payload(run.id, "input")
        key = run.id, catalog.revision, checks.digest(jsontext.dumps(output))
        try:
            pin = uow.off_lock(key, lambda: _pin_plan(catalog, run, output, input))
        except Refusal as refusal:
            return self._send_back(uow, run, output, refusal)
        run.state["phase"] = "planned"
        uow.keep_pin(run, pin)
        return Ask(workflow_requests.plan_approval(pin.specs[INLINE]))

    def decided(self, uow: UnitOfWork, run: Run, decision: Decision) -> Outcome:
        if run.state["phase"] != "planned":
            return super().decided(uow, run, decision)
        if not decision.approved:
            return cancelled(decision.denial("the plan"))
        if (limit := budgets.tightest(uow, run)).left < 1:
            return fail(FailureType.BUDGET_EXCEEDED, limit.message)
        request = workflow_requests.alone(uow.pin(run), INLINE, uow.payload(run.id, "input"))
        own = WorkflowContext(path=path_through(run), scopes=scopes_of(uow.catalog, run), reviewed=True)
        return Spawn([replace(request, context=request.context | own)])

    def child_ended(self, uow: UnitOfWork, run: Run, child: Run) -> Outcome:
        if run.state["phase"] != "planned":
            return super().child_ended(uow, run, child)
        return Fail(child.failure) if child.failure else Finish(uow.payload(child.id, "output"))

    def _send_back(self, uow: UnitOfWork, run: Run, plan: Json, refusal: Refusal) -> Outcome:
        """Give the faults back as the result of a tool call, which every agent and every model knows how to read."""
        repairs = run.state["repairs"] = run.state.get("repairs", 0) + 1
        uow.emit(run, "plan_rejected", {"faults": refusal.body()["error"]["details"]})
        if repairs > MAX_REPAIRS:
            message = f"No sound plan in {repairs} tries. {refusal.message}"
            return fail(FailureType.AGENT_ERROR, message[: checks.MAX_MESSAGE])
        result = error_result("invalid_plan", f"{refusal.message}\nAnswer with the whole plan, corrected.")
        check = ToolCall(id=f"plan-{repairs}", name="validate_plan", arguments={"plan": plan}, result=result)
        self.add_turn(uow, run, Turn(state=None, calls=[check]))
        return self.next_turn(uow, run)


def _pin_plan(catalog: Catalog, run: Run, plan: Json, input: Json) -> Pin:
    """Check a plan as any workflow is checked, and against the planner's own rights. Raises a `Refusal`."""
    registry = run.context["registry"]
    spec = WorkflowSpec.parse({"registryRef": registry} | plan if isinstance(plan, dict) else plan, "The plan")
    if spec.registry_ref != registry:
        fault = Fault(("registryRef",), f"should be the planner's own registry, {registry!r}")
        raise invalid("The plan is unsound", [fault])
    faults = [
        Fault(("steps",), objection)
        for each in (spec, *referenced_workflows(spec, catalog.all(WorkflowSpec)).values())
        for agent in workflow_requests.agents_of(each)
        if (objection := _objection(catalog, run, agent, direct=each is spec))
    ]
    if faults:
        raise invalid("The plan is unsound", faults)
    pin = workflow_requests.pin_inline(catalog, spec)
    workflow_requests.check_input(spec, input)
    return pin


def _objection(catalog: Catalog, run: Run, agent: str, direct: bool) -> str | None:
    planner, callee = catalog.party(run.agent or ""), catalog.party(agent)
    if planner is None or callee is None:
        return None  # the compiler reports it, with a suggestion
    if direct and cast(PlannerContext, run.context)["indirect"] and not catalog.all(AgentSpec)[agent].direct_invoke:
        return f"{agent!r} has directInvoke: false, so a plan may reach it only through a stored workflow"
    denial = access.check_call(planner, callee)
    return f"{denial.code}: {denial.message}" if denial else None
