"""Running a workflow again from one of its steps, with the outputs that it had by then."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from uuid import UUID

from django.db import transaction

from apps.accounts import audit
from apps.runs import control, ids, starting, visibility
from apps.runs.brief import Brief
from apps.runs.engine.outcomes import Draft
from apps.runs.models import Event, Run
from apps.runs.starting import Order
from apps.workflows import drafts, pins
from apps.workflows.executor import outputs_between
from apps.workflows.starting import draft_workflow
from ctxmesh import schemas
from ctxmesh.errors import Fault, Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow import gates
from ctxmesh.workflow.gates import Gate, Version
from ctxmesh.workflow.progress import OutputRef


@dataclass
class Moment:
    """What a run knew as it came to a step."""

    outputs: dict[str, OutputRef] = field(default_factory=dict)
    error: Json = None
    passed: frozenset[str] = frozenset()
    """The steps that it had left, however they ended."""
    seq: int = 0
    """The event with which it left the last of them."""


@transaction.atomic
def fork(caller: Caller, run_id: UUID, from_step: str, latest: bool = False, traceparent: str = "") -> Run:
    source = control.controllable(caller, run_id)
    if source.kind != "workflow":
        raise Refusal(422, "not_a_workflow", "Only a workflow's run can be forked. For a plan, fork the run below it.")
    step, moment = _find(source, from_step)
    old = Version(source.workflow or pins.INLINE, pins.load(source.brief["pin"]).specs)
    outputs = {name: _read(source, place) for name, place in moment.outputs.items()}

    def draft_for(catalog: Catalog) -> Draft:
        # Whatever would refuse a fresh start refuses a fork.
        draft, spec = draft_workflow(catalog, caller, source.workflow or old.spec, source.input)
        today = running = Version(old.name, {**catalog.all(WorkflowSpec), old.name: spec})
        if not latest:
            _require_still_reachable(catalog, caller, old, today)
            draft, running = drafts.pinned(source.brief["pin"], old.name, old.spec, source.input), old
        reused = _fitting(running.spec, step, outputs)
        skipped = dict.fromkeys([*_gates_passed(source, old, moment), *gates.added_since(old, today, running, step)])
        asked = [vars(gate) for gate in skipped if not gate.yields_to(caller.can_edit(source.namespace))]
        start = {"step": step, "error": moment.error, "outputs": {name: name for name in reused}}
        state = {**draft.state, **start, "gates": asked, "origin": {**start, "gates": list(map(vars, skipped))}}
        brief = Brief(forked_from=str(source.id), path=source.brief.get("path", []))
        draft = replace(draft, brief=draft.brief | brief, state=state, memory=reused)
        return drafts.for_review(draft, running.spec) if source.brief.get("reviewed") else draft

    scopes = [scope for scope in source.brief.get("scopes", []) if scope in caller.scopes]
    run = starting.start(Order(caller, source.namespace, scopes, traceparent), draft_for)
    audit.record(caller, "fork", source.namespace, f"Run/{source.id}", {"fromStep": step, "run": str(run.id)})
    return run


def reached(run: Run) -> dict[str, Moment]:
    """The steps that the run came to, each with the last moment at which it did."""
    spec = drafts.spec_of(run.brief, run.workflow)
    origin = run.state.get("origin") or {"step": spec.first.name, "outputs": {}, "error": None}
    moment = Moment(origin["outputs"], origin["error"], frozenset(origin["outputs"]))
    moments = {origin["step"]: moment}
    left = Event.objects.filter(stream_id=run.stream_id, run_id=run.id, type="step").order_by("seq")
    for seq, data in left.values_list("seq", "data"):
        step = spec.by_name[data["step"]]
        moment = replace(moment, passed=moment.passed | {step.name}, seq=seq)
        if data["status"] == "succeeded":
            names = [step.name, step.loop.do] if step.loop else [step.name]
            moment = replace(moment, outputs=moment.outputs | dict.fromkeys(names, data["outputAt"]))
        else:
            moment = replace(moment, error=data["error"])
        if data["next"]:
            moments[data["next"]] = moment
    return moments


def _find(source: Run, from_step: str) -> tuple[str, Moment]:
    """Only a step that the run came to, or a fork could jump a gate. A body stands for its map or loop."""
    spec, moments = drafts.spec_of(source.brief, source.workflow), reached(source)
    for name in reversed(moments):
        if from_step in (name, spec.by_name[name].body):
            return name, moments[name]
    message = f"the run never came to that step{did_you_mean(from_step, moments)}; it came to {', '.join(moments)}"
    raise invalid("The run cannot be forked", [Fault(("fromStep",), message)])


def _read(source: Run, place: OutputRef) -> Json:
    if isinstance(place, str):
        return source.memory[place]
    if isinstance(place, int):
        return Run.objects.values_list("output", flat=True).get(id=ids.child_id(source.id, place))
    return outputs_between(source, place)


def _gates_passed(source: Run, old: Version, moment: Moment) -> Iterator[Gate]:
    """Those of the steps that the run had left, of the tools that they called, and of the run that it forked."""
    yield from (Gate(**each) for each in source.state.get("origin", {}).get("gates", ()))
    yield from old.gates_of(moment.passed)
    for event in visibility.events(source).filter(type="approval", seq__lt=moment.seq).order_by("seq"):
        if "tool" in event.data:
            asker = Run.objects.only("lineage", "step").get(id=event.run_id)
            step = Run.objects.values_list("step", flat=True).get(id=[*asker.lineage, asker.id][source.depth + 1])
            yield Gate(old.name, step or "", event.data["approver"])


def _require_still_reachable(catalog: Catalog, caller: Caller, old: Version, today: Version) -> None:
    """An agent that the workflow no longer calls is one that the fork calls directly."""
    called = [{agent for spec in each.reached.values() for agent in drafts.agents_of(spec)} for each in (old, today)]
    for agent in sorted(called[0] - called[1]):
        if catalog.get(AgentSpec, agent):
            starting.require_direct(catalog, caller, agent)


def _fitting(spec: WorkflowSpec, from_step: str, outputs: dict[str, Json]) -> dict[str, Json]:
    """The outputs of the steps that the spec has, provided that they fit its schemas."""
    faults = []
    if from_step not in spec.by_name or from_step in spec.bodies:
        faults.append(Fault(("fromStep",), f"today's spec has no step {from_step!r} to start from"))
    kept = {name: output for name, output in outputs.items() if name in spec.by_name}
    for name, output in kept.items():
        step, at = spec.by_name[name], ("steps", name, "output")
        schema = spec.by_name[step.body or name].output_schema or {}
        if not step.map:
            faults += schemas.mismatches(schema, output, at)
        elif not (wrong := schemas.mismatches({"type": "array"}, output, at)):
            faults += [fault for n, item in enumerate(output) for fault in schemas.mismatches(schema, item, (*at, n))]
        else:
            faults += wrong
    if faults:
        raise invalid("The run cannot be forked onto this spec", faults[: schemas.MAX_FAULTS])
    return kept
