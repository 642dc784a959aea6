"""Running a workflow again from one of its steps, with the outputs that it had by then.

It reads only what no longer changes, so it needs no lock on the old run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from uuid import UUID

from ctxmesh import schemas
from ctxmesh.engine import preconditions, workflow_requests
from ctxmesh.engine.agents import turns
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.pins import INLINE
from ctxmesh.engine.runs import Event, Run, RunContext
from ctxmesh.engine.store import Store
from ctxmesh.engine.transaction import Environment
from ctxmesh.engine.workflows.outputs import Outputs
from ctxmesh.errors import Fault, Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow import gates
from ctxmesh.workflow.gates import Gate
from ctxmesh.workflow.output_checks import output_mismatches
from ctxmesh.workflow.progress import OutputRef
from ctxmesh.workflow.versions import Version

MAX_LINKS = 100
"""How many of its forks a run lists."""


@dataclass(frozen=True)
class Arrival:
    """What a run knew as it came to a step."""

    outputs: dict[str, OutputRef] = field(default_factory=dict)
    error: Json = None
    passed: frozenset[str] = frozenset()
    """The steps that it had left, however they ended."""
    seq: int = 0
    """The event with which it left the last of them."""


class Fork:
    """A new run of an old one's workflow. It gives the caller no more than starting the workflow afresh today would."""

    def __init__(self, env: Environment, caller: Caller, source: Run, latest: bool) -> None:
        self._store, self._caller, self._source = env.store, caller, source
        pin, self._catalog = env.pin(source.pin_id), env.store.catalog(source.namespace, None)
        catalog, input = self._catalog, env.store.load_payload(source.id, "input")
        old = self.old = pin.version(source.workflow)
        request = workflow_requests.for_caller(catalog, caller, source.workflow or old.spec, input)
        specs = {**catalog.all(WorkflowSpec), old.name: workflow_requests.spec_of(request)}
        self._today = self.running = Version(old.name, specs)
        if not latest:
            _require_still_reachable(catalog, caller, old, self._today)
            request, self.running = replace(workflow_requests.alone(pin, old.name, input), context=request.context), old
            request.context["registry"] = old.spec.registry_ref  # its budget and its timeout are today's
        self._request = request

    def gates_skipped(self, step: str, arrival: Arrival) -> list[Gate]:
        """Return the gates that a fork from this step would go round."""
        passed = gates_passed(self._store, self._source, self.old, arrival)
        on_tools = _todays_gates_on_tools(self._store, self._catalog, self._source, arrival)
        return list(dict.fromkeys([*passed, *on_tools, *gates.added_since(self.old, self._today, self.running, step)]))

    def request(self, state: dict[str, Json], reused: Json, skipped: list[Gate]) -> RunRequest:
        """Return the request for a run that asks for these gates again, and then goes on from this state."""
        source, request = self._source, self._request
        asked = [vars(gate) for gate in skipped if not gate.yields_to(self._caller.can_edit(source.namespace))]
        state = {**request.state, **state, "gates": asked, "origin": origin_of(state.get("origin", state), skipped)}
        context = RunContext(forked_from=str(source.id), path=source.context.get("path", []))
        request = replace(request, context=request.context | context, state=state, reused=reused)
        is_reviewed = workflow_requests.context_of(source).get("reviewed")
        return workflow_requests.for_review(request) if is_reviewed else request


def request_for(env: Environment, caller: Caller, source: Run, from_step: str, latest: bool) -> RunRequest:
    require_workflow(source, "forked")
    old = env.pin(source.pin_id).version(source.workflow)
    step, arrival = _find(old, arrivals(env, source), from_step)
    fork, outputs = Fork(env, caller, source, latest), Outputs(env.store)
    reused = _fitting(fork.running, step, {name: outputs.read(source.id, at) for name, at in arrival.outputs.items()})
    state = {"step": step, "error": arrival.error, "outputs": {name: name for name in reused}}
    return fork.request(state, reused, fork.gates_skipped(step, arrival))


def require_workflow(source: Run, done: str) -> None:
    if source.kind != "workflow":
        instead = (
            "For a body, take the run above it." if source.kind == "body" else "For a plan, take the run below it."
        )
        raise Refusal(422, "not_a_workflow", f"Only a workflow's run can be {done}. {instead}")


def origin_of(state: dict[str, Json], skipped: list[Gate]) -> Json:
    """Return what a run that begins with this state must remember of it, so that it can be forked in turn."""
    return {key: state[key] for key in ("step", "error", "outputs")} | {"gates": [vars(each) for each in skipped]}


def link(source: Run, fork_id: UUID) -> None:
    """Note a fork on its old run, under that run's lock."""
    source.context["forks"] = [*source.context.get("forks", []), str(fork_id)][-MAX_LINKS:]


def arrivals(env: Environment, run: Run) -> dict[str, Arrival]:
    """Return the steps that the run came to, each with what it knew the last time that it did."""
    spec = env.pin(run.pin_id).version(run.workflow).spec
    origin = run.state.get("origin") or {"step": spec.first.name, "outputs": {}, "error": None}
    arrival = Arrival(origin["outputs"], origin["error"], frozenset(origin["outputs"]))
    found = {origin["step"]: arrival}
    for event in env.store.load_events(run, "step", own_only=True):
        step = spec.by_name[event.data["step"]]
        arrival = replace(arrival, passed=arrival.passed | {step.name}, seq=event.seq)
        if event.data["status"] != "succeeded":
            arrival = replace(arrival, error=event.data["error"])
        elif (output := event.data["outputAt"]) is not None:
            exports = event.data.get("exports", {step.loop.do: output} if step.loop else {})
            arrival = replace(arrival, outputs=arrival.outputs | exports | {step.name: output})
        if event.data["next"]:
            found[event.data["next"]] = arrival
    return found


def _find(old: Version, reached: dict[str, Arrival], from_step: str) -> tuple[str, Arrival]:
    """Find the step among those that the run came to. One in a body stands for the step that runs the body."""
    for name in reversed(reached):
        if any(each.name == from_step for each in old.layout.within(old.spec.by_name[name])):
            return name, reached[name]
    message = f"the run never came to that step{did_you_mean(from_step, reached)}; it came to {', '.join(reached)}"
    raise invalid("The run cannot be forked", [Fault(("fromStep",), message)])


def gates_passed(store: Store, source: Run, old: Version, arrival: Arrival) -> Iterator[Gate]:
    """Yield those of the steps that the run had left, of the tools that they called, and of the run that it forked."""
    yield from (Gate(**each) for each in source.state.get("origin", {}).get("gates", ()))
    yield from gates.gates_of(old, arrival.passed)
    decisions = store.load_events(source, "approval", own_only=False)
    earlier = [event for event in decisions if "approver" in event.data and event.seq < arrival.seq]
    paths = _paths_below(store, source, earlier)
    for event in earlier:
        path = paths[event.run_id]
        # The pinned specs do not show what an agent asked for: a tool, or a workflow that it delegated to.
        if path and path[0].step and ("tool" in event.data or any(run.agent for run in path[:-1])):
            yield Gate(old.name, path[0].step, event.data["approver"])


def _todays_gates_on_tools(store: Store, catalog: Catalog, source: Run, arrival: Arrival) -> Iterator[Gate]:
    """Yield the approvals that today's tool policies ask for the calls that the steps before had made."""
    policies = {name: spec.runtime.tool_policy for name, spec in catalog.all(AgentSpec).items()}
    if not (asking := {name for name, policy in policies.items() if policy.require_approval}):
        return
    earlier = [event for event in store.load_events(source, "status", own_only=False) if event.seq < arrival.seq]
    for path in _paths_below(store, source, earlier).values():
        if path and path[0].step and (agent := path[-1].agent or "") in asking:
            for turn in turns.replay(store.load_turn_entries(path[-1].id, 0)):
                approvals = filter(None, (policies[agent].approval_for(call["name"]) for call in turn["calls"]))
                yield from (Gate(source.workflow or INLINE, path[0].step, each.by) for each in approvals)


def _paths_below(store: Store, source: Run, events: list[Event]) -> dict[UUID, list[Run]]:
    """Return, for the run of each event, the runs from a child of `source` down to it: none if it is not below."""
    ids_in_order = list(dict.fromkeys(event.run_id for event in events))
    runs = {run.id: run for run in store.load_runs(ids_in_order)}
    runs |= {run.id: run for run in store.load_runs(list({id for run in runs.values() for id in run.lineage}))}
    return {
        id: [runs[each] for each in (*runs[id].lineage, id) if source.id in runs[each].lineage] for id in ids_in_order
    }


def _require_still_reachable(catalog: Catalog, caller: Caller, old: Version, today: Version) -> None:
    """Treat an agent that the workflow no longer calls as one that the fork calls directly."""
    called = [
        {agent for spec in each.reached.values() for agent in workflow_requests.agents_of(spec)}
        for each in (old, today)
    ]
    for agent in sorted(called[0] - called[1]):
        preconditions.require_direct(catalog, caller, agent)


def _fitting(version: Version, from_step: str, outputs: dict[str, Json]) -> dict[str, Json]:
    """Return the outputs of the steps that the spec has, provided that they fit its schemas."""
    faults, spec, layout = [], version.spec, version.layout
    if layout.home.get(from_step) is not layout.top:
        faults.append(Fault(("fromStep",), f"today's spec has no step {from_step!r} to start from"))
    kept = {name: output for name, output in outputs.items() if name in spec.by_name}
    for name, output in kept.items():
        faults += output_mismatches(layout, spec.by_name[name], output, ("steps", name, "output"))
    if faults:
        raise invalid("The run cannot be forked onto this spec", faults[: schemas.MAX_FAULTS])
    return kept
