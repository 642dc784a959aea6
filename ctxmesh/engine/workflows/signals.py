"""Sending a signal to a run. The oldest step below it that waits for the signal gets it, or else the run keeps it."""

from collections.abc import Iterator

from ctxmesh.engine import checks, transitions
from ctxmesh.engine.pins import INLINE
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.workflows.executor import outcome
from ctxmesh.engine.workflows.host import RunHost, shown_in_event
from ctxmesh.engine.workflows.outputs import LiveOutputs
from ctxmesh.errors import Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.compiler import referenced_workflows
from ctxmesh.workflow.scopes import Layout

MAX_KEPT_SIGNALS = 256


def send(uow: UnitOfWork, run: Run, caller: Caller, name: str, payload: Json) -> None:
    """Send the signal for a caller whose right to control the run has been checked."""
    if run.is_final or transitions.overdue(uow, run):
        state = f"it is {run.status}" if run.is_final else "its time has run out"
        raise Refusal(409, "run_finished", f"The run takes no more signals: {state}.")
    waiter_id = uow.env.store.first_awaiting(run, name, uow.now)
    waiter = RunHost(uow, uow.get(waiter_id)) if waiter_id else None
    _require_fit(uow, [waiter.step] if waiter else _steps_for(uow, run, name), payload)
    if not waiter and len(run.state.get("signals", ())) >= MAX_KEPT_SIGNALS:
        message = f"The run keeps {MAX_KEPT_SIGNALS} signals that no step has taken yet, which is the limit."
        raise Refusal(429, "too_many_signals", message, retry_after=1)
    ref = LiveOutputs(uow).keep(payload)
    sent = {"name": name, "by": caller.username, "payloadAt": ref}
    uow.emit(run, "signal", sent | shown_in_event("payload", payload))
    if waiter:
        transitions.apply(uow, waiter.run, outcome(waiter, waiter.interpreter.given(ref)))
    else:
        run.state.setdefault("signals", []).append({"name": name, "seq": uow.stream.last_seq, "ref": ref})


def _steps_for(uow: UnitOfWork, run: Run, name: str) -> list[Step]:
    waits = [(step.wait.signal, step) for step in _steps_below(uow, run) if step.wait and step.wait.signal]
    if steps := [step for signal, step in waits if signal == name]:
        return steps
    names = list(dict.fromkeys(signal for signal, _ in waits))
    hint = did_you_mean(name, names) or (f"; its steps wait for {', '.join(names[:20])}" if names else "")
    raise Refusal(422, "unknown_signal", f"No step of the run waits for the signal {name[:63]!r}{hint}.")


def _steps_below(uow: UnitOfWork, run: Run) -> Iterator[Step]:
    """Yield the steps that the run's pin shows it may come to. A workflow that an agent delegates to is not there."""
    if run.pin_id is None:
        return
    specs = uow.pin(run).specs
    spec = specs[run.workflow_name or INLINE]
    steps = spec.steps
    if run.kind == "body":
        body = Layout(spec).body(uow.get(run.lineage[-1]).state["step"], run.step or "")
        steps = list(body.all_steps()) if body else []
    yield from steps
    for name in {step.workflow_ref for step in steps if step.workflow_ref}:
        for nested in (specs[name], *referenced_workflows(specs[name], specs).values()):
            yield from nested.steps


def _require_fit(uow: UnitOfWork, steps: list[Step], payload: Json) -> None:
    """Refuse a payload that none of these steps could take."""
    faults = []
    for step in steps:
        if not (faults := checks.mismatches(uow, step.output_schema, payload, ("payload",))):
            return
    raise invalid(f"The payload does not fit the outputSchema of step {steps[-1].name!r}", faults)
