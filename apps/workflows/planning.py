"""Planning mode: an agent writes a workflow, mends its faults, and a person approves it. It then runs as a child."""

from dataclasses import replace
from functools import cache

from apps.agents import identity
from apps.agents.executor import AgentExecutor
from apps.agents.invocation import Turn
from apps.agents.replies import MAX_MESSAGE, ToolCall, error_result
from apps.runs.engine import budgets
from apps.runs.engine.outcomes import Ask, Decision, Draft, Fail, Finish, Outcome, Spawn, cancelled, fail
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from apps.workflows import drafts, pins
from ctxmesh import access
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler.references import referenced_workflows

EXECUTOR = "planner"
MAX_REPAIRS = 2


@cache
def spec_schema() -> Json:
    return WorkflowSpec.model_json_schema()


def as_planner(catalog: Catalog, caller: Caller, draft: Draft) -> Draft:
    registry = catalog.registry_of(draft.agent or "")
    if registry is None:
        raise Refusal(422, "unsound", f"{draft.agent!r} belongs to no registry, so it has no agents to plan with.")
    indirect = not caller.can_edit(catalog.namespace)
    return replace(draft, executor=EXECUTOR, brief={**draft.brief, "registry": registry, "indirect": indirect})


class PlannerExecutor(AgentExecutor):
    checks_output = False  # a plan that does not fit goes back with its faults

    def output_schema(self, tree: Tree, run: Run, spec: AgentSpec) -> Json:
        return spec_schema()

    def extras(self, tree: Tree, run: Run) -> dict[str, Json]:
        registry, specs = run.brief["registry"], tree.catalog.all(AgentSpec)
        agents = [
            {"name": name, "description": specs[name].description, "role": specs[name].role}
            | ({"outputSchema": schema} if (schema := specs[name].runtime.output_schema) else {})
            for name in tree.catalog.members(registry)
            if not _objection(tree.catalog, run, name, direct=True)
        ]
        return {"agents": agents, "registryRef": registry}

    def finish(self, tree: Tree, run: Run, output: Json) -> Outcome:
        try:
            spec = _parse(run, output)
            _check_rights(tree.catalog, run, spec)
            draft = drafts.inline(tree.catalog, spec, tree.read(run.id, "input"))
        except Refusal as refusal:
            return self._send_back(tree, run, output, refusal)
        run.state.update(phase="planned", pin=draft.brief["pin"])
        return Ask(drafts.plan_approval(spec))

    def decided(self, tree: Tree, run: Run, decision: Decision) -> Outcome:
        if run.state["phase"] != "planned":
            return super().decided(tree, run, decision)
        if not decision.approved:
            return cancelled(decision.denial("the plan"))
        if (limit := budgets.tightest(tree, run)).left < 1:
            return fail(FailureType.BUDGET_EXCEEDED, limit.message)
        spec = pins.load(run.state["pin"]).specs[pins.INLINE]
        draft = drafts.pinned(run.state["pin"], pins.INLINE, spec, tree.read(run.id, "input"))
        draft.brief.update(
            {"path": identity.path_through(run), "scopes": identity.scopes_of(tree.catalog, run), "reviewed": True}
        )
        return Spawn([draft])

    def child_ended(self, tree: Tree, run: Run, child: Run) -> Outcome:
        if run.state["phase"] != "planned":
            return super().child_ended(tree, run, child)
        return Fail(child.failure) if child.failure else Finish(tree.read(child.id, "output"))

    def _send_back(self, tree: Tree, run: Run, plan: Json, refusal: Refusal) -> Outcome:
        """As the result of a tool call, which every agent and every model knows how to read."""
        repairs = run.state["repairs"] = run.state.get("repairs", 0) + 1
        tree.emit(run, "plan_rejected", {"faults": refusal.body()["error"]["details"]})
        if repairs > MAX_REPAIRS:
            message = f"No sound plan in {repairs} tries. {refusal.message}"
            return fail(FailureType.AGENT_ERROR, message[:MAX_MESSAGE])
        result = error_result("invalid_plan", f"{refusal.message}\nAnswer with the whole plan, corrected.")
        check = ToolCall(id=f"plan-{repairs}", name="validate_plan", arguments={"plan": plan}, result=result)
        self.note_turn(tree, run, Turn(state=None, calls=[check]))
        return self.next_turn(tree, run)


def _parse(run: Run, plan: Json) -> WorkflowSpec:
    own = {"registryRef": run.brief["registry"]}
    return WorkflowSpec.parse(own | plan if isinstance(plan, dict) else plan, "The plan")


def _check_rights(catalog: Catalog, run: Run, spec: WorkflowSpec) -> None:
    if spec.registry_ref != run.brief["registry"]:
        fault = Fault(("registryRef",), f"should be the planner's own registry, {run.brief['registry']!r}")
        raise invalid("The plan is unsound", [fault])
    faults = [
        Fault(("steps",), objection)
        for each in (spec, *referenced_workflows(spec, catalog.all(WorkflowSpec)).values())
        for agent in drafts.agents_of(each)
        if (objection := _objection(catalog, run, agent, direct=each is spec))
    ]
    if faults:
        raise invalid("The plan is unsound", faults)


def _objection(catalog: Catalog, run: Run, agent: str, direct: bool) -> str | None:
    planner, callee = catalog.party(run.agent or ""), catalog.party(agent)
    if planner is None or callee is None:
        return None  # the compiler reports it, with a suggestion
    if direct and run.brief["indirect"] and not catalog.all(AgentSpec)[agent].direct_invoke:
        return f"{agent!r} has directInvoke: false, so a plan may reach it only through a stored workflow"
    denial = access.check_call(planner, callee)
    return f"{denial.code}: {denial.message}" if denial else None
