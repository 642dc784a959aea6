"""What all kinds of step share: how they end, and how their expressions are evaluated."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ctxmesh import jsontext, limits
from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Computed, Step, WorkflowSpec
from ctxmesh.workflow.cel import Evaluator, ExpressionError, Meter, Scope
from ctxmesh.workflow.host import Host
from ctxmesh.workflow.moves import Abort, Continue, Ending, Move
from ctxmesh.workflow.progress import OutputRef, Progress

BYTES_PER_UNIT = 64
"""How many bytes of a computed value count as one unit of work, beside that of its expressions."""


class StepFailed(Exception):
    """A step, or with none the workflow's own `output`, has no value for its data."""

    def __init__(self, step: Step | None, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(FailureType.PLATFORM_ERROR, message, step.name if step else None)


class Visit:
    """One visit to the step that a run is at. All that it remembers is in the run's `Progress`."""

    def __init__(self, spec: WorkflowSpec, evaluator: Evaluator, progress: Progress, host: Host) -> None:
        self.spec, self.progress, self.host, self._evaluator = spec, progress, host, evaluator
        self.step = spec.by_name[progress["step"]]

    def advance(self) -> Move:
        """Start the step, or go on with it. It may raise `StepFailed`."""
        raise NotImplementedError

    def attempt_ended(self, ending: Ending) -> Move:
        raise NotImplementedError

    def preview(self) -> dict[str, Json]:
        """Return what the step will be given, for the person who is asked to approve it."""
        return {"input": self.input_of(self.step)}

    # Ending

    def succeed(self, output: OutputRef | None) -> Move:
        self.progress.update({"phase": "succeeded", "output": output})
        return Continue()

    def fail(self, failure: Failure) -> Move:
        self.progress.update({"phase": "failed", "failure": failure.as_json()})
        return Continue()

    def abort(self, failure: Failure) -> Move:
        """End the workflow with a failure that no catcher sees."""
        return Abort(replace(failure, node=self.step.name), is_fatal=True)

    def timed_out(self) -> Move | None:
        """Fail a step whose time is up, and that has no run of its own to expire."""
        if (deadline := self.progress.get("deadline")) is None or self.host.now < deadline:
            return None
        message = f"It did not finish within its timeout of {self.step.timeout_seconds:,.10g} s."
        return self.fail(Failure(FailureType.TIMEOUT, message, self.step.name))

    # Expressions

    def scope(self, meter: Meter, outputs: Mapping[str, OutputRef] | None = None) -> Scope:
        around, refs = self.host.enclosure(), self.progress["outputs"] if outputs is None else outputs
        steps = dict(around.outputs)
        steps.update((name, partial(self.host.output, ref)) for name, ref in refs.items())
        error, map_step = self.progress.get("error") or around.error, around.map_step
        return Scope(self.host.input, steps, around.items, error, map_step.name if map_step else None, meter)

    def input_of(self, step: Step, key: int | None = None, only_if_cheap: bool = False) -> Json:
        """Return the input of this step, or of one that a body starts with. `key` tells those of one visit apart."""
        if step.input is None:
            around = self.host.enclosure()
            owner = around.map_step
            return around.items[owner.map.as_]() if owner and owner.map else self.host.input()

        def input(meter: Meter) -> Json:
            return self.compute(step, "input", step.input, self.scope(meter))[0]

        return self.host.evaluate(("input", key), input, only_if_cheap)

    def compute(self, step: Step | None, field: str, computed: Computed | None, scope: Scope) -> tuple[Json, int]:
        """Return the value of one expression, or of one for each key, with its size."""

        def value_of(field: str, source: Json) -> Json:
            return self.evaluate(step, field, source, scope) if isinstance(source, str) else source

        value: Json
        if isinstance(computed, dict) and computed:
            value, size = {}, 1
            for key, source in computed.items():  # measured one by one, since each may be as large as the limit
                value[key] = value_of(f"{field}.{key}", source)
                size += self.measure(step, field, {key: value[key]}) - 1
                if size > limits.PAYLOAD_BYTES:
                    self.measure(step, field, value)
        else:
            size = self.measure(step, field, value := value_of(field, computed))
        scope.meter.spent += size // BYTES_PER_UNIT
        return value, size

    @staticmethod
    def measure(step: Step | None, what: str, value: Json) -> int:
        try:
            return jsontext.check_limits(value)
        except jsontext.JsonError as error:
            whose = f"step {step.name!r}" if step else "the workflow"
            raise StepFailed(step, f"The {what} of {whose} {error}.") from None

    def evaluate(self, step: Step | None, field: str, source: str, scope: Scope) -> Json:
        try:
            return self._evaluator.evaluate(source, scope)
        except ExpressionError as error:
            raise self.bad_value(step, field, source, f"failed: {error}") from None

    def holds(self, field: str, source: str, scope: Scope) -> bool:
        value = self.evaluate(self.step, field, source, scope)
        if not isinstance(value, bool):
            raise self.bad_value(self.step, field, source, "is not a boolean.")
        return value

    @staticmethod
    def bad_value(step: Step | None, field: str, source: str, problem: str) -> StepFailed:
        where = f"Step {step.name!r}, {field}" if step else f"The workflow's {field}"
        return StepFailed(step, f"{where}: `{source}` {problem}")
