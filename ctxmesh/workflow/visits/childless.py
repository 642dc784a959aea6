"""The steps that start no sub-run: values, decisions, waits and questions."""

from datetime import UTC, datetime

from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import YEAR_SECONDS, Wait
from ctxmesh.workflow.cel import ExpressionError, Meter, clock
from ctxmesh.workflow.moves import AskInput, Move, Sleep
from ctxmesh.workflow.visits.base import Visit


class DecisionVisit(Visit):
    def advance(self) -> Move:
        return self.succeed(None)


class ValueVisit(Visit):
    def advance(self) -> Move:
        value = self._value()
        if error := self.host.schema_error(self.step.output_schema, value):
            return self.fail(Failure(FailureType.AGENT_ERROR, error, self.step.name))
        return self.succeed(self.host.keep(value))

    def preview(self) -> dict[str, Json]:
        return {"input": self._value()}

    def _value(self) -> Json:
        step = self.step
        return self.host.evaluate("value", lambda meter: self.compute(step, "value", step.value, self.scope(meter))[0])


class AskVisit(Visit):
    def advance(self) -> Move:
        input = self.input_of(self.step)
        self.progress["phase"] = "asked"
        return AskInput(self.step, input)


class WaitVisit(Visit):
    def advance(self) -> Move:
        """Go on if the wait is over. A message can come twice, so the run may well be advanced before that."""
        assert self.step.wait
        if self.step.wait.signal:
            return self._await_signal(self.step.wait.signal)
        progress = self.progress
        if progress["phase"] == "start":
            progress.update({"wake": self._end_of(self.step.wait), "phase": "waiting"})
        wake, deadline = progress["wake"], progress.get("deadline") or progress["wake"]
        if wake <= min(self.host.now, deadline):
            return self.succeed(None)
        message = f"Step {self.step.name!r} waits until {clock.timestamp_text(datetime.fromtimestamp(wake, UTC))}."
        return self.timed_out() or Sleep(min(wake, deadline), message)

    def _await_signal(self, name: str) -> Move:
        if timed_out := self.timed_out():
            return timed_out
        if (payload := self.host.take_signal(self.step)) is not None:
            return self.succeed(payload)
        self.progress["phase"] = "waiting"
        return Sleep(self.progress.get("deadline"), f"Step {self.step.name!r} waits for the signal {name!r}.", name)

    def _end_of(self, wait: Wait) -> float:
        if isinstance(wait.seconds, int | float):
            return round(self.host.now + wait.seconds, 6)
        field, source = ("wait.seconds", wait.seconds) if wait.until is None else ("wait.until", wait.until)
        assert source is not None

        def compute(meter: Meter) -> Json:
            return self.evaluate(self.step, field, source, self.scope(meter))

        value = self.host.evaluate("wait", compute)
        if wait.until is not None:
            seconds = self._moment(source, value) - self.host.now
        elif type(value) in (int, float) and value >= 0:
            seconds = value
        else:
            raise self.bad_value(self.step, field, source, "is not a number of seconds, from 0 up.")
        if seconds > YEAR_SECONDS:
            raise self.bad_value(self.step, field, source, "is more than a year ahead.")
        return round(self.host.now + seconds, 6)

    def _moment(self, source: str, value: Json) -> float:
        try:
            return clock.timestamp(value if isinstance(value, str) else "").timestamp()
        except (ExpressionError, ValueError, OverflowError):
            problem = "is not a timestamp such as '2030-01-31T09:00:00Z'."
            raise self.bad_value(self.step, "wait.until", source, problem) from None
