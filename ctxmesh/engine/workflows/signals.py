"""Sending a signal to a run. The oldest step below it that waits for the signal gets it, or else the run keeps it."""

from collections.abc import Iterator
from itertools import chain

from ctxmesh.engine import checks, transitions
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.workflows.executor import outcome
from ctxmesh.engine.workflows.host import RunHost, shown_in_event
from ctxmesh.engine.workflows.outputs import LiveOutputs
from ctxmesh.errors import Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import Step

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
        transitions.apply(uow, waiter.run, outcome(waiter, waiter.interpreter.receive(ref)))
    else:
        run.state.setdefault("signals", []).append({"name": name, "seq": uow.stream.last_seq, "ref": ref})


def _steps_for(uow: UnitOfWork, run: Run, name: str) -> list[Step]:
    """Return steps that may take an early signal: the run's own, or else those of a workflow that it has delegated."""
    known: list[str] = []
    for each in chain([run], _delegated_workflows(uow, run)):
        waits = [(step.wait.signal, step) for step in _steps_below(uow, each) if step.wait and step.wait.signal]
        if steps := [step for signal, step in waits if signal == name]:
            return steps
        known += (signal for signal, _ in waits)
    names = list(dict.fromkeys(known))
    hint = did_you_mean(name, names) or (f"; its steps wait for {', '.join(names[:20])}" if names else "")
    raise Refusal(422, "unknown_signal", f"No step of the run waits for the signal {name[:63]!r}{hint}.")


def _delegated_workflows(uow: UnitOfWork, run: Run) -> Iterator[Run]:
    """Yield the unfinished workflows below the run that agents have delegated to. Its pin does not show those."""
    for child in uow.open_children(run):
        if run.kind == "agent" and child.kind == "workflow":
            yield child
        yield from _delegated_workflows(uow, child)


def _steps_below(uow: UnitOfWork, run: Run) -> list[Step]:
    """Return the steps that the run's pin shows it may come to."""
    if run.pin_id is None:
        return []
    version = uow.pin(run).version(run.workflow_name)
    steps = version.spec.steps
    if run.kind == "body":
        body = version.layout.body(uow.get(run.lineage[-1]).state["step"], run.step or "")
        steps = body.steps if body else []
    return [step for _, step in version.steps_within({step.name for step in steps})]


def _require_fit(uow: UnitOfWork, steps: list[Step], payload: Json) -> None:
    """Refuse a payload that none of these steps could take."""
    faults = []
    for step in steps:
        if not (faults := checks.mismatches(uow, step.output_schema, payload, ("payload",))):
            return
    raise invalid(f"The payload does not fit the outputSchema of step {steps[-1].name!r}", faults)
