"""Running a workflow again from one of its steps, with the outputs that it had by then."""

from dataclasses import dataclass, field, replace
from uuid import UUID

from django.db import transaction

from apps.registry import audit
from apps.registry.catalog import Catalog
from apps.registry.roles import Caller
from apps.runs import control, ids, starting
from apps.runs.brief import Brief
from apps.runs.engine.outcomes import Draft
from apps.runs.models import Event, Run
from apps.runs.starting import Order
from apps.workflows import drafts
from apps.workflows.executor import outputs_between
from apps.workflows.progress import Place
from apps.workflows.spec import WorkflowSpec
from apps.workflows.starting import draft_workflow, require_direct
from ctxmesh import schemas
from ctxmesh.errors import Fault, Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json


@dataclass
class Moment:
    """What a run knew as it came to a step."""

    outputs: dict[str, Place] = field(default_factory=dict)
    error: Json = None


@transaction.atomic
def fork(caller: Caller, run_id: UUID, from_step: str, latest: bool = False, traceparent: str = "") -> Run:
    source = control.controllable(caller, run_id)
    if source.kind != "workflow":
        raise Refusal(422, "not_a_workflow", "Only a workflow's run can be forked. For a plan, fork the run below it.")
    step, moment = _find(source, from_step)
    outputs = {name: _read(source, place) for name, place in moment.outputs.items()}

    def draft_for(catalog: Catalog) -> Draft:
        draft, spec = _draft(catalog, caller, source, latest)
        reused = _fitting(spec, step, outputs)
        origin = {"step": step, "error": moment.error, "outputs": {name: name for name in reused}}
        brief = Brief(forked_from=str(source.id), path=source.brief.get("path", []))
        draft = replace(draft, brief=draft.brief | brief, state={**draft.state, **origin, "origin": origin})
        draft = replace(draft, memory=reused)
        return drafts.for_review(draft, spec) if source.brief.get("reviewed") else draft

    scopes = [scope for scope in source.brief.get("scopes", []) if scope in caller.scopes]
    run = starting.start(Order(caller, source.namespace, scopes, traceparent), draft_for)
    audit.record(caller, "fork", source.namespace, f"Run/{source.id}", {"fromStep": step, "run": str(run.id)})
    return run


def reached(run: Run) -> dict[str, Moment]:
    """The steps that the run came to, each with the last moment at which it did."""
    spec = drafts.spec_of(run.brief, run.workflow)
    origin = run.state.get("origin") or {"step": spec.first.name, "outputs": {}, "error": None}
    moment = Moment(origin["outputs"], origin["error"])
    moments = {origin["step"]: moment}
    left = Event.objects.filter(stream_id=run.stream_id, run_id=run.id, type="step").order_by("seq")
    for data in left.values_list("data", flat=True):
        step = spec.by_name[data["step"]]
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


def _read(source: Run, place: Place) -> Json:
    if isinstance(place, str):
        return source.memory[place]
    if isinstance(place, int):
        return Run.objects.values_list("output", flat=True).get(id=ids.child_id(source.id, place))
    return outputs_between(source, place)


def _draft(catalog: Catalog, caller: Caller, source: Run, latest: bool) -> tuple[Draft, WorkflowSpec]:
    spec = drafts.spec_of(source.brief, source.workflow)
    if latest:
        return draft_workflow(catalog, caller, source.workflow or spec, source.input)
    if source.workflow is None:
        require_direct(catalog, caller, spec)
    return drafts.pinned(source.brief["pin"], source.workflow or "", spec, source.input), spec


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
        raise invalid("The run cannot be forked onto this spec", faults[: schemas.MOST_FAULTS])
    return kept
