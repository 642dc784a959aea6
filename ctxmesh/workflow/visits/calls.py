"""The steps that have one child at a time, a call and a loop, and the retries of any child."""

from dataclasses import replace

from ctxmesh import outages
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.moves import Abort, Attempt, Continue, Ending, Launch, Move
from ctxmesh.workflow.progress import Checkpoint, OutputRef
from ctxmesh.workflow.visits.base import Visit

TICK = 0.001
"""Added to an attempt's deadline, so that rounding cannot expire it before its owner is overdue."""
MAX_RETRY_DELAY = 3600
_NOT_RETRIED = (FailureType.CANCELLED, FailureType.BUDGET_EXCEEDED, FailureType.GUARDRAIL_DENIED)


def retry_delay(step: Step, failure: FailureType, retries_so_far: int, jitter: float) -> float | None:
    """Return the seconds until the next attempt at a failed step, or None if there is none."""
    if failure in _NOT_RETRIED or retries_so_far >= step.retries:
        return None
    return outages.backoff(retries_so_far + 1, step.retry_delay_seconds, MAX_RETRY_DELAY, jitter)


class CallVisit(Visit):
    """A step that runs an agent or a workflow. The steps that run bodies extend it."""

    def advance(self) -> Move:
        return self.launch(self.attempt(None))

    def attempt_ended(self, ending: Ending) -> Move:
        return self.timed_out() or self._retry(ending) or self.item_ended(ending)

    def preview(self) -> dict[str, Json]:
        return {"input": self.input_of(self.first_step(0))}

    def item_ended(self, ending: Ending) -> Move:
        """Take the last attempt at the step, or at one of its items."""
        if ending.failure:
            return Abort(ending.failure, is_fatal=True) if ending.is_fatal else self.fail(ending.failure)
        return self.item_succeeded(ending)

    def item_succeeded(self, ending: Ending) -> Move:
        return self.succeed(ending.position)

    def first_step(self, item: int | None) -> Step:
        """Return the step that an attempt is made at."""
        return self.spec.by_name[self.step.body or self.step.name]

    @property
    def checkpoint(self) -> Checkpoint:
        return self.host.checkpoint() if self.progress.get("is_resumed") else {}

    def attempt(self, item: int | None, only_if_cheap: bool = False) -> Attempt:
        step = self.first_step(item)
        if step is not self.step and not step.is_plain:
            return self.body_attempt(item)
        return Attempt(step, self.call_input(item, only_if_cheap), item, carried_over=self._carried_over(item))

    def call_input(self, item: int | None, only_if_cheap: bool) -> Json:
        return self.input_of(self.first_step(item), item, only_if_cheap)

    def body_attempt(self, item: int | None) -> Attempt:
        return Attempt(self.first_step(item), None, item, is_body=True, carried_over=self._carried_over(item))

    def exports_of(self, ending: Ending) -> dict[str, OutputRef]:
        """Return the outputs that an attempt has left, by step."""
        if ending.exports is not None:
            return dict(ending.exports)
        return {} if ending.failure else {self.first_step(ending.item).name: ending.position}

    def launch(self, attempt: Attempt) -> Move:
        if not attempt.is_body and (allowance := self.host.allowance()).left < 1:
            return self.abort(allowance.failure)
        return self.running([attempt])

    def running(self, attempts: list[Attempt]) -> Move:
        if deadline := self.progress.get("deadline"):
            attempts = [replace(each, deadline=deadline + TICK) for each in attempts]
        self.progress.pop("unpaid_revisit", None)
        self.progress["phase"] = "running"
        return Launch(attempts, self.progress.get("recheck"))

    def _carried_over(self, item: int | None) -> Json:
        return self.checkpoint.get("attempts", {}).get(str(item or 0))

    def _retry(self, ending: Ending) -> Move | None:
        if ending.failure is None or ending.exports is not None:  # a body's steps have had their own retries
            return None
        step = self.first_step(ending.item)
        if step.gate and ending.item is not None and not (ending.retry or ending.has_passed_gate):
            return None  # a retry is not asked about, and this item was never approved
        policy = next((each for each in (step, self.step, *self.host.enclosure().owners) if each.retries), step)
        delay = retry_delay(policy, ending.failure.type, ending.retry, self.host.jitter())
        deadline = self.progress.get("deadline")
        if delay is None or (deadline is not None and self.host.now + delay >= deadline):
            return None
        input = self.host.input_of(ending.position)
        move = self.launch(Attempt(step, input, ending.item, ending.retry + 1, delay, after=ending))
        construct = self.step.map or self.step.parallel
        another_may_win = construct and construct.completion == "any" and self.host.open_children
        return None if isinstance(move, Abort) and another_may_win else move


class LoopVisit(CallVisit):
    def advance(self) -> Move:
        progress = self.progress
        if progress["phase"] == "start":
            progress["index"] = self.checkpoint.get("iterations", 0)
        if progress["index"] and self._is_over():
            return self.succeed(progress["outputs"][self.step.name])
        progress["index"] += 1
        return self.launch(self.attempt(progress["index"] - 1))

    def item_succeeded(self, ending: Ending) -> Move:
        progress, exports = self.progress, self.exports_of(ending)
        progress["outputs"] |= {self.step.name: ending.position, **exports}
        progress.update({"exports": progress.get("exports", {}) | exports, "phase": "until"})
        return Continue()

    def _is_over(self) -> bool:
        loop = self.step.loop
        assert loop
        holds = self.host.evaluate("until", lambda meter: self.holds("loop.until", loop.until, self.scope(meter)))
        return holds or self.progress["index"] >= loop.max_iterations
