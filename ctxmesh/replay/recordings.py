"""A recording is what a replay needs of one finished run of a workflow. What its agents did inside is not in it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal
from uuid import UUID

from ctxmesh.engine import checks, transitions
from ctxmesh.engine.pins import Pin
from ctxmesh.engine.runs import PayloadName, RunContext
from ctxmesh.failures import FINAL, Status
from ctxmesh.jsontext import Json
from ctxmesh.workflow.progress import OutputRef

EVENT_TYPES = ("status", "step", "approval")

Cause = Literal["unneeded", "timeout", "mismatch"]


def record(
    runs: Sequence[Any],
    events: Iterable[Any],
    pin: Pin,
    enclosing_fan_out: int | None,
    payload: Callable[[Any, PayloadName], Json],
    output_at: Callable[[UUID, OutputRef], Json],
) -> Json:
    """Return the recording of a tree, without its `specs`. The runs come oldest first, and the events in order.

    Both may be the engine's dataclasses, or the Django models of the same fields.
    """
    top, kept = runs[0], {runs[0].id: runs[0]}
    for run in runs[1:]:
        if run.parent_id in kept and kept[run.parent_id].kind != "agent":
            kept[run.id] = run
    indexes = {run_id: index for index, run_id in enumerate(kept)}

    def recorded_run(run: Any) -> Json:
        fields = {"parent": indexes.get(run.parent_id), "kind": run.kind, "name": run.label, "step": run.step}
        fields |= {"item": run.item, "retry": run.context.get("retry", 0), "status": run.status, "error": run.error}
        fields["cause"] = _cause(run)
        if run.kind != "body":
            fields["input"] = payload(run, "input")
        if run.kind == "agent" or run is top:
            fields |= {"output": payload(run, "output"), "spawns": run.spawns}
        if run.kind == "agent":
            fields |= {"wasCalled": run.attempt > 0, "usage": run.usage.as_json()}
        return {name: value for name, value in fields.items() if value is not None}

    def recorded_event(event: Any) -> Json:
        run, data = kept[event.run_id], event.data
        shown = {
            key: data[key] for key in ("status", "step", "next", "kind", "decision", "by", "reason") if key in data
        }
        if event.type == "step":
            step = pin.specs[run.workflow_name].by_name[data["step"]]
            shown |= {"error": data["error"]} if "error" in data else {}
            if (step.ask or step.wait) and data.get("outputAt") is not None:
                shown["output"] = data["output"] if "output" in data else output_at(run.id, data["outputAt"])
        return {"run": indexes[run.id], "type": event.type, "at": event.at.isoformat(), "data": shown}

    return {
        **heading(top),
        "enclosingFanOut": enclosing_fan_out,
        "outputSchema": payload(top, "output_schema") if top.step else None,
        "runs": [recorded_run(run) for run in kept.values()],
        "events": [recorded_event(each) for each in events if each.run_id in kept and _matters(each)],
    }


def heading(top: Any) -> Json:
    """Return a recording with no runs in it."""
    return {"id": str(top.id), "workflow": top.workflow, "pinId": top.pin_id, "runs": [], "events": []}


def is_whole(runs: Sequence[Any], events: Sequence[Any]) -> bool:
    """Tell whether none of a finished tree's runs has been deleted, nor its first or last events."""
    ended = sum(event.type == "status" and event.data["status"] in FINAL for event in events)
    return bool(runs) and ended == len(runs) == 1 + sum(run.children for run in runs) and events[0].run_id == runs[0].id


def fan_out_of(ancestors: Iterable[RunContext]) -> int | None:
    """Return the `maxFanOut` of the nearest budget, given the contexts of a run's ancestors, root first."""
    return next((each["budget"]["fan_out"] for each in reversed(list(ancestors)) if "budget" in each), None)


def _cause(run: Any) -> Cause | None:
    """Tell apart the errors that the engine gives of its own accord, which share their types with others.

    Only the message says so. It is read here, beside the engine that wrote it, and not by a client of another version.
    """
    message = run.error["message"] if run.error else ""
    if run.status == Status.CANCELLED and message == transitions.UNNEEDED:
        return "unneeded"
    if run.status == Status.EXPIRED and message.startswith(transitions.TIMED_OUT):
        return "timeout"
    return "mismatch" if run.status == Status.FAILED and message.startswith(checks.MISMATCH) else None


def _matters(event: Any) -> bool:
    if event.type == "approval":  # an agent's own questions are within its answer
        return bool(event.data["kind"] != "tool_approval")
    return event.type in EVENT_TYPES and event.data.get("status") != Status.WAITING
