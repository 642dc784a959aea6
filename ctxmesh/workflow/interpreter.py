"""The interpreter, which walks a workflow's graph, or one body of it. It changes nothing but its `Progress`."""

from collections.abc import Callable, Mapping

from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import ANY_FAILURE, Step, WorkflowSpec
from ctxmesh.workflow.cel import Evaluator, Meter
from ctxmesh.workflow.host import Host
from ctxmesh.workflow.moves import Abort, AskApproval, Complete, Continue, Ending, Move
from ctxmesh.workflow.progress import OutputRef, Progress
from ctxmesh.workflow.visits import VISITS, StepFailed, Visit

MAX_IDLE_ROUNDS = 1000
"""How many more times than it has sub-runs a run may come back to a step that spends no spawn."""
MAX_FREE_WORK = 200_000
"""How many bodies, and such rounds, there may be below one workflow's run."""


def beginning(step: str) -> Progress:
    return Progress(step=step, phase="enter", entered=[], visits=0, outputs={})


class Interpreter:
    def __init__(self, spec: WorkflowSpec, evaluator: Evaluator, progress: Progress, host: Host) -> None:
        self._spec, self._evaluator, self._progress, self._host = spec, evaluator, progress, host

    def advance(self) -> Move:
        """Go on until there is something to wait for, or one step has come to its end without that."""
        progress = self._progress
        if progress["phase"] in ("succeeded", "failed") and (end := self._leave()):
            return end
        if progress["phase"] == "enter" and (halt := self._enter()):
            return halt
        if progress["phase"] == "start":
            allowed = (self._step.bodies or self._step.wait) and self._step.timeout_seconds
            progress["deadline"] = round(self._host.now + allowed, 6) if allowed else None
        return self._try(lambda visit: visit.advance())

    def attempt_ended(self, ending: Ending) -> Move:
        return self._try(lambda visit: visit.attempt_ended(ending))

    def approved(self, answer: Json) -> Move:
        return self.receive(self._host.keep(answer)) if self._progress["phase"] == "asked" else Continue()

    def denied(self, message: str) -> Move:
        return self._visit().fail(Failure(FailureType.CANCELLED, message, self._step.name))

    def decision_timed_out(self) -> Move:
        """Fail the step, whose question or approval has run out of time."""
        step, is_question = self._step, self._progress["phase"] == "asked"
        seconds = step.timeout_seconds if is_question else step.gate and step.gate.timeout_seconds
        message = f"Nobody {'answered' if is_question else 'decided on its approval'} within {seconds:,.10g} s."
        return self._visit().fail(Failure(FailureType.TIMEOUT, message, step.name))

    def receive(self, output: OutputRef) -> Move:
        """End a step with what it has waited for: a signal's payload, or a person's answer."""
        return self._visit().succeed(output)

    def preview(self) -> dict[str, Json]:
        """Return what the next step will be given, for the person who is asked to approve it."""
        try:
            return self._visit().preview()
        except StepFailed as error:  # it is met again, and reported, once the step starts
            return {"error": error.failure.message}

    @property
    def _step(self) -> Step:
        return self._spec.by_name[self._progress["step"]]

    def _visit(self) -> Visit:
        return VISITS[self._step.kind](self._spec, self._evaluator, self._progress, self._host)

    def _try(self, action: Callable[[Visit], Move]) -> Move:
        visit = self._visit()
        try:
            return action(visit)
        except StepFailed as error:
            return visit.fail(error.failure)

    # Entering a step

    def _enter(self) -> Move | None:
        step, progress = self._step, self._progress
        if not progress.get("is_resumed") and (failure := self._pay_for_entry()):
            return self._visit().abort(failure)
        progress.update({"phase": "start", "index": 0, "first": self._host.children, "visits": progress["visits"] + 1})
        return AskApproval(step) if step.gate else None

    def _pay_for_entry(self) -> Failure | None:
        """Count the entry against whatever makes sure that every cycle ends, and return why it cannot be made."""
        step, progress = self._step, self._progress
        if step.name not in progress["entered"]:
            starts_body = not progress["entered"] and self._host.enclosure().owners
            if starts_body and (failure := self._spend_free_work()):
                return failure
            progress["entered"].append(step.name)
            return None
        rounds = progress.get("revisits", {}).get(step.name, 0) + 1
        if self._starts_sub_runs(step):
            if (allowance := self._host.allowance()).left < 1:
                return allowance.failure
            progress["unpaid_revisit"] = True
        elif rounds > self._host.spawns + progress.get("earlier_spawns", 0) + MAX_IDLE_ROUNDS:
            message = f"It came back to step {step.name!r} more than {MAX_IDLE_ROUNDS:,} times without a sub-run."
            return Failure(FailureType.BUDGET_EXCEEDED, message)
        elif failure := self._spend_free_work():
            return failure
        progress.setdefault("revisits", {})[step.name] = rounds
        return None

    def _starts_sub_runs(self, step: Step) -> bool:
        if step.bodies:
            return all(self._spec.by_name[first].is_plain for first in step.bodies)
        return step.kind == "call"

    def _spend_free_work(self) -> Failure | None:
        if self._host.spend_free_work() <= MAX_FREE_WORK:
            return None
        message = f"A run may have {MAX_FREE_WORK:,} bodies and rounds that are no sub-run, and this one needs more."
        return Failure(FailureType.BUDGET_EXCEEDED, message)

    # Leaving a step

    def _leave(self) -> Move | None:
        """Go to the next step, or end the run. A run that ends keeps what a retry of it needs to know."""
        step, progress = self._step, self._progress
        progress.pop("lanes", None)
        progress.pop("recheck", None)
        progress.pop("rechecks", None)
        if progress.pop("unpaid_revisit", False):
            self._host.spend(1)
        output, exports = progress.get("output"), progress.get("exports")
        failure, target = progress.pop("failure", None), None
        if progress["phase"] == "succeeded":
            outputs = {**progress["outputs"], **(exports or {}), **({} if output is None else {step.name: output})}
            try:
                target, progress["outputs"] = self._follow(outputs), outputs
            except StepFailed as error:
                progress["phase"], failure = "failed", error.failure.as_json()
        if failure:
            catchers = (each for each in step.catchers if {failure["type"], ANY_FAILURE} & set(each.errors))
            if (target := next((each.next for each in catchers), None)) is not None:
                progress["error"] = failure
            # If only its branches failed, what a person or a signal gave the step is still wanted for a replay.
            outcome = {"status": "failed", "error": failure, **({} if output is None else {"outputAt": output})}
        else:
            outcome = {"status": "succeeded", "outputAt": output, **({} if exports is None else {"exports": exports})}
        self._host.step_left({"step": step.name, **outcome, "next": target or None})
        if failure and target is None:
            return Abort(Failure(FailureType(failure["type"]), failure["message"], failure["node"]))
        if not target:
            return self._complete(output)
        progress.pop("output", None)
        progress.pop("exports", None)
        progress.pop("is_resumed", None)
        progress.update({"step": target, "phase": "enter"})
        return None

    def _follow(self, outputs: Mapping[str, OutputRef]) -> str:
        step = self._step

        def first_that_holds(meter: Meter) -> str:
            visit = self._visit()
            scope = visit.scope(meter, outputs)
            for index, branch in enumerate(step.branches):
                if visit.holds(f"branches[{index}].when", branch.when, scope):
                    return branch.to
            return step.onward

        if not step.branches:
            return step.onward
        return self._host.evaluate(("branches", str(outputs.get(step.name))), first_that_holds)

    def _complete(self, last: OutputRef | None) -> Move:
        computed, visit = self._spec.output, self._visit()
        if computed is None or self._host.enclosure().owners:
            return Complete(None if last is None else self._host.output(last))

        def output(meter: Meter) -> Json:
            return visit.compute(None, "output", computed, visit.scope(meter))[0]

        try:
            return Complete(self._host.evaluate("output", output))
        except StepFailed as error:
            return Abort(error.failure)
