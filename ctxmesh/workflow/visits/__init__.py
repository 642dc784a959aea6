"""What each kind of step does between being entered and being left."""

from ctxmesh.specs.workflow import StepKind
from ctxmesh.workflow.visits.base import StepFailed, Visit
from ctxmesh.workflow.visits.calls import CallVisit, LoopVisit
from ctxmesh.workflow.visits.childless import AskVisit, DecisionVisit, ValueVisit, WaitVisit
from ctxmesh.workflow.visits.fan_out import MapVisit, ParallelVisit

VISITS: dict[StepKind, type[Visit]] = {
    "call": CallVisit,
    "loop": LoopVisit,
    "map": MapVisit,
    "parallel": ParallelVisit,
    "value": ValueVisit,
    "decision": DecisionVisit,
    "wait": WaitVisit,
    "ask": AskVisit,
}

__all__ = ["VISITS", "StepFailed", "Visit"]
