"""This module gathers what a run's page says about the step or the sub-run that is picked."""

from dataclasses import dataclass
from uuid import UUID

from apps.console.trails import BY_URGENCY, REUSED, Child, Visit, Walk, by_urgency
from apps.runs.models import Event, Run
from apps.runs.runtime import engine
from ctxmesh.engine.workflows.outputs import Outputs
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.outline import activity

MAX_DECISIONS = 20


@dataclass(frozen=True)
class StepReport:
    name: str
    activity: str
    status: str
    tally: list[tuple[str, int, UUID | None]]
    """For a step with items: each status, how many have it, and one of them."""
    run_id: UUID | None
    """The sub-run that best explains its status. A step may have made none."""
    visit: Visit | None
    error: Json
    outputs: list[Json]
    """Its output, if it has one that no sub-run shows."""


def report(walk: Walk, step: Step) -> StepReport:
    status, attempts, tally = walk.status(step), walk.attempts(step), walk.tally(step)
    visit = next((each for each in reversed(walk.visits(step)) if each.status == status), None)
    shown = _most_telling(visit.attempts if visit else attempts, status)
    examples = {each.status: each.id for each in attempts}
    return StepReport(
        step.name,
        activity(step),
        status,
        [(*each, examples.get(each[0])) for each in by_urgency(tally)] if step.bodies or tally.total() > 1 else [],
        shown.id if shown else None,
        visit,
        _error(visit) if visit else None,
        _outputs(visit, step) if visit and not shown else [],
    )


def decisions(step: StepReport | None, run: Run | None) -> list[Event]:
    """Return the decisions on a step, the one that let its run start, and those on what that run itself asked."""
    found = []
    if step and step.visit and (run is None or run.step != step.name):
        found += [each for each in _decisions_in(step.visit.walker) if each.data.get("step") == step.name]
    if run:
        around = _decisions_in(run, *run.lineage[-1:])
        gates = [each for each in around if run.step and each.data.get("step") == run.step and each.seq < run.ordinal]
        found += [*gates[-1:], *(each for each in around if each.run_id == run.id)]
    return found[-MAX_DECISIONS:]


def _decisions_in(run: Run, *others: UUID) -> list[Event]:
    events = Event.objects.filter(stream_id=run.stream_id, run_id__in=[run.id, *others], type="approval")
    return list(events.order_by("seq"))


def _most_telling(attempts: list[Child], status: str) -> Child | None:
    def rank(child: Child) -> tuple[bool, int, int]:
        return child.status != status, BY_URGENCY.index(child.status), -child.ordinal

    return min(attempts, key=rank, default=None)


def _error(visit: Visit) -> Json:
    if visit.ending:
        return visit.ending.get("error")
    return visit.walker.error if visit.status == visit.walker.status and not visit.attempts else None


def _outputs(visit: Visit, step: Step) -> list[Json]:
    state = visit.walker.state
    if visit.status == REUSED:
        ref = (state.get("exports", {}) | state["outputs"]).get(step.name)
    else:
        ref = (visit.ending or {}).get("outputAt")
    return [] if ref is None else [Outputs(engine.env.store).read(visit.walker.id, ref)]
