"""The interpreter, which walks a workflow's graph. It decides, and changes nothing but its `Progress`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ctxmesh import jsontext, limits, outages
from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import ANY_FAILURE, Loop, Map, Step, WorkflowSpec
from ctxmesh.workflow.cel import Evaluator, ExpressionError, Meter, NotCheap, Scope
from ctxmesh.workflow.progress import (
    Abort,
    Attempt,
    Complete,
    Continue,
    Ending,
    Host,
    Launch,
    Move,
    OutputRef,
    Pause,
    Progress,
)

TICK = 0.001
"""Added to an attempt's deadline, so that rounding cannot expire it before its map or loop is overdue."""
RECHECK_SECONDS = 1
MAX_INPUTS_SHOWN = 1000
MAX_RETRY_DELAY = 3600
_BYTES_FOR_A_STEP = 64  # what the size of an input counts for, beside the work of its expressions
_NOT_RETRIED = (FailureType.CANCELLED, FailureType.BUDGET_EXCEEDED, FailureType.GUARDRAIL_DENIED)


class StepFailed(Exception):
    def __init__(self, step: Step, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(FailureType.PLATFORM_ERROR, message, step.name)


def beginning(step: str) -> Progress:
    return Progress(step=step, phase="enter", entered=[], visits=0, outputs={})


def retry_delay(step: Step, failure: FailureType, retries_so_far: int, jitter: float) -> float | None:
    """Return the seconds until the next attempt at a failed step, or None if there is none."""
    if failure in _NOT_RETRIED or retries_so_far >= step.retries:
        return None
    return outages.backoff(retries_so_far + 1, step.retry_delay_seconds, MAX_RETRY_DELAY, jitter)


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
            allowed = self._step.body and self._step.timeout_seconds
            progress["deadline"] = self._host.now + allowed if allowed else None
        try:
            if self._step.map and progress["phase"] == "running":
                return self._timed_out() or self._fill_lanes(self._step.map)
            if self._step.map:
                return self._start_map(self._step.map)
            if self._step.loop:
                return self._iterate(self._step.loop)
            return self._launch(self._attempt(self._step))
        except StepFailed as error:
            return self._fail(error.failure)

    def attempt_ended(self, ending: Ending) -> Move:
        step, progress = self._step, self._progress
        if timed_out := self._timed_out():
            return timed_out
        if ending.failure and (retry := self._retry(ending, ending.failure)):
            return retry
        if step.map:
            try:
                return self._item_ended(step.map, ending)
            except StepFailed as error:
                return self._fail(error.failure)
        if ending.failure:
            return self._fail(ending.failure)
        if step.loop:
            progress["outputs"] |= {step.name: ending.position, step.loop.do: ending.position}
            progress["phase"] = "until"
            return Continue()
        return self._succeed(ending.position)

    def denied(self, message: str) -> Move:
        return self._fail(Failure(FailureType.CANCELLED, message, self._step.name))

    def preview(self) -> dict[str, Json]:
        """Return what the next step will be given, for the person who is asked to approve it."""
        fan_out = self._step.map
        try:
            if fan_out is None:
                return {"input": self._attempt(self._body).input}
            items = self._items(fan_out)
            if self._body.input is None:
                return {"input": items}
            inputs = self._host.evaluate("preview", partial(self._first_inputs, fan_out, items))
        except StepFailed as error:  # it is met again, and reported, once the step starts
            return {"error": error.failure.message}
        return {"input": inputs} if len(inputs) == len(items) else {"input": inputs, "items": items}

    # Entering and leaving a step

    @property
    def _step(self) -> Step:
        return self._spec.by_name[self._progress["step"]]

    @property
    def _body(self) -> Step:
        """The step that attempts are made at."""
        return self._spec.by_name[self._step.body or self._step.name]

    def _enter(self) -> Move | None:
        step, progress = self._step, self._progress
        if step.name not in progress["entered"]:
            progress["entered"].append(step.name)
        elif (allowance := self._host.allowance()).left < 1:
            return self._abort(allowance.failure)
        else:
            progress["unpaid_revisit"] = True
        progress.update({"phase": "start", "index": 0, "visits": progress["visits"] + 1})
        return Pause(step) if step.gate else None

    def _succeed(self, output: OutputRef) -> Move:
        self._progress.update({"phase": "succeeded", "output": output})
        return Continue()

    def _fail(self, failure: Failure) -> Move:
        self._progress.update({"phase": "failed", "failure": failure.as_json()})
        return Continue()

    def _abort(self, failure: Failure) -> Move:
        """End the workflow with a failure that no catcher sees."""
        return Abort(replace(failure, node=self._step.name))

    def _leave(self) -> Move | None:
        """Go to the next step, or end the workflow."""
        step, progress = self._step, self._progress
        progress.pop("lanes", None)
        progress.pop("recheck", None)
        if progress.pop("unpaid_revisit", False):
            self._host.spend(1)
        output, failure, target = progress.pop("output", None), progress.pop("failure", None), None
        if output is not None:
            outputs = {**progress["outputs"], step.name: output}
            try:
                target, progress["outputs"], failure = self._follow(step, outputs), outputs, None
            except StepFailed as error:
                output, failure = None, error.failure.as_json()
        if failure:
            catchers = (each for each in step.catchers if {failure["type"], ANY_FAILURE} & set(each.errors))
            target, progress["error"] = next((each.next for each in catchers), None), failure
        outcome = {"status": "failed", "error": failure} if failure else {"status": "succeeded", "outputAt": output}
        self._host.step_left({"step": step.name, **outcome, "next": target or None})
        if failure and target is None:
            return Abort(Failure(FailureType(failure["type"]), failure["message"], failure["node"]))
        if not target:
            return Complete(None if output is None else self._host.output(output))
        progress.update({"step": target, "phase": "enter"})
        return None

    def _follow(self, step: Step, outputs: Mapping[str, OutputRef]) -> str:
        def first_that_holds(meter: Meter) -> str | None:
            scope = self._scope(meter, outputs)
            for index, branch in enumerate(step.branches):
                if self._holds(step, f"branches[{index}].when", branch.when, scope):
                    return branch.to
            return None

        chosen = self._host.evaluate(("branches", str(outputs[step.name])), first_that_holds) if step.branches else None
        if chosen is not None:
            return chosen
        return step.next or step.default or (step.map.join if step.map else step.loop.then if step.loop else "")

    # Attempts

    def _attempt(self, step: Step, item: int | None = None, only_if_cheap: bool = False) -> Attempt:
        fan_out = self._step.map
        bound = (fan_out.as_, self._items(fan_out)[item]) if fan_out and item is not None else None
        if step.input is None:
            return Attempt(step, bound[1] if bound else self._host.input(), item)
        input = self._host.evaluate(("input", item), lambda meter: self._input(step, bound, meter)[0], only_if_cheap)
        return Attempt(step, input, item)

    def _input(self, step: Step, bound: tuple[str, Json] | None, meter: Meter) -> tuple[Json, int]:
        """Compute a step's input, and return it with its size. In a map, `bound` is the item with its name."""
        scope = self._scope(meter)
        if bound:
            scope = replace(scope, items={bound[0]: lambda: bound[1]}, map_step=self._step.name)
        input = {
            key: self._evaluate(step, f"input.{key}", value, scope) if isinstance(value, str) else value
            for key, value in (step.input or {}).items()
        }
        try:
            size = jsontext.check_limits(input)
        except jsontext.JsonError as error:
            raise StepFailed(step, f"The input of step {step.name!r} {error}.") from None
        meter.spent += size // _BYTES_FOR_A_STEP
        return input, size

    def _launch(self, attempt: Attempt) -> Move:
        if (allowance := self._host.allowance()).left < 1:
            return self._abort(allowance.failure)
        return self._running([attempt])

    def _running(self, attempts: list[Attempt]) -> Move:
        if deadline := self._progress.get("deadline"):
            attempts = [replace(each, deadline=deadline + TICK) for each in attempts]
        self._progress.pop("unpaid_revisit", None)
        self._progress["phase"] = "running"
        return Launch(attempts, self._progress.get("recheck"))

    def _timed_out(self) -> Move | None:
        """Fail a map or a loop whose time is up. It has no run of its own to expire, so its attempts expire for it."""
        if (deadline := self._progress.get("deadline")) is None or self._host.now < deadline:
            return None
        message = f"It did not finish within its timeout of {self._step.timeout_seconds:g} s."
        return self._fail(Failure(FailureType.TIMEOUT, message, self._step.name))

    def _retry(self, ending: Ending, failure: Failure) -> Move | None:
        if self._body.gate and ending.item is not None and not (ending.retry or ending.has_started):
            return None  # a retry is not asked about, and this item may never have been approved
        policy, deadline = self._body if self._body.retries else self._step, self._progress.get("deadline")
        delay = retry_delay(policy, failure.type, ending.retry, self._host.jitter())
        if delay is None or (deadline is not None and self._host.now + delay >= deadline):
            return None
        input = self._host.input_of(ending.position)
        move = self._launch(Attempt(self._body, input, ending.item, ending.retry + 1, delay, after=failure))
        another_may_win = self._step.map and self._step.map.completion == "any" and self._host.open_children
        return None if isinstance(move, Abort) and another_may_win else move

    # Loops

    def _iterate(self, loop: Loop) -> Move:
        step, progress = self._step, self._progress

        def until(meter: Meter) -> bool:
            return self._holds(step, "loop.until", loop.until, self._scope(meter))

        if progress["phase"] == "until" and (
            self._host.evaluate("until", until) or progress["index"] >= loop.max_iterations
        ):
            return self._succeed(progress["outputs"][step.name])
        progress["index"] += 1
        return self._launch(self._attempt(self._body, progress["index"] - 1))

    # Maps

    def _start_map(self, fan_out: Map) -> Move:
        step, first = self._step, self._host.children
        self._progress.update({"first": first, "size": 1})
        count = len(self._items(fan_out))
        if not count and fan_out.completion == "any":
            raise StepFailed(step, f"Step {step.name!r} needs one item to succeed, and map.over gave no items.")
        if not count:
            return self._succeed([first, first])
        if fan_out.completion == "all" and (allowance := self._host.spawns_left()).left < count:
            message = f"The map has {count:,} items, and the budget has room for {max(allowance.left, 0):,}."
            return self._abort(replace(allowance.failure, message=f"{message} {allowance.failure.message}"))
        return self._fill_lanes(fan_out)

    def _item_ended(self, fan_out: Map, ending: Ending) -> Move:
        if fan_out.completion == "any" and not ending.failure:
            return self._succeed([ending.position, ending.position + 1])
        if fan_out.completion == "all" and ending.failure:
            return self._fail(ending.failure)
        self._progress["size"] += ending.size + 1
        if self._progress["size"] > limits.PAYLOAD_BYTES:
            limit = limits.in_words(limits.PAYLOAD_BYTES)
            raise StepFailed(self._step, f"The output of step {self._step.name!r} is larger than the limit of {limit}.")
        # A costly input is left to the map's own next step. Here, every lane that ends would compute the same one.
        return self._fill_lanes(fan_out, ending.failure, only_if_cheap=True)

    def _fill_lanes(self, fan_out: Map, failure: Failure | None = None, only_if_cheap: bool = False) -> Move:
        """Start as many items as may run. `failure` is the latest among the items of an `any`."""
        host, progress, count = self._host, self._progress, len(self._items(fan_out))
        due = min(progress.get("recheck", host.now), host.now)
        free = self._lanes(fan_out, count - progress["index"]) - host.open_children
        allowance = host.allowance() if progress["index"] < count else None
        attempts: list[Attempt] = []
        for tried in range(min(allowance.left, count - progress["index"]) if allowance else 0):
            if len(attempts) >= free:
                break
            try:
                if tried and host.has_done_enough:
                    raise NotCheap
                attempts.append(self._attempt(self._body, progress["index"], only_if_cheap))
            except NotCheap:
                progress["recheck"] = due if only_if_cheap else host.now  # a message that is under way stays valid
                return self._running(attempts)
            except StepFailed as error:
                if fan_out.completion == "all":
                    raise
                failure = error.failure
                host.spend(1)
            progress["index"] += 1
        if attempts or host.open_children:
            return self._running(attempts)
        if allowance and progress["index"] < count:
            return self._abort(allowance.failure)
        return self._fail(failure) if failure else self._succeed([progress["first"], host.children])

    def _lanes(self, fan_out: Map, unstarted: int) -> int:
        """Return how many items may be in flight.

        A workflow lends its own place in the tenant to one sub-run, so that it can always go on. More lanes need room.
        """
        host, progress = self._host, self._progress
        wanted = min(fan_out.parallelism, host.max_fan_out, host.open_children + unstarted)
        lanes = progress.get("lanes", 1)
        if lanes < wanted and host.now >= progress.get("recheck", host.now):
            lanes = progress["lanes"] = max(lanes, min(wanted, host.open_children + host.room_in_tenant()))
            progress["recheck"] = host.now + RECHECK_SECONDS
        if lanes >= wanted:
            progress.pop("recheck", None)
        return lanes

    def _items(self, fan_out: Map) -> list[Json]:
        def over(meter: Meter) -> list[Json]:
            items = self._evaluate(self._step, "map.over", fan_out.over, self._scope(meter))
            if not isinstance(items, list):
                raise StepFailed(self._step, f"Step {self._step.name!r}, map.over: `{fan_out.over}` is not a list.")
            return items

        items: list[Json] = self._host.once(self._progress["visits"], lambda: self._host.evaluate("over", over))
        return items

    def _first_inputs(self, fan_out: Map, items: list[Json], meter: Meter) -> list[Json]:
        """Compute the inputs of a map's first items: as many as fit the limit of a payload, and one budget."""
        inputs, total = list[Json](), 0
        for item in items[:MAX_INPUTS_SHOWN]:
            try:
                input, size = self._input(self._body, (fan_out.as_, item), meter)
            except StepFailed:
                if not inputs:
                    raise
                break
            inputs.append(input)
            if (total := total + size) >= limits.PAYLOAD_BYTES:
                break
        return inputs

    # Expressions

    def _scope(self, meter: Meter, outputs: Mapping[str, OutputRef] | None = None) -> Scope:
        refs = self._progress["outputs"] if outputs is None else outputs
        steps = {name: partial(self._host.output, ref) for name, ref in refs.items()}
        return Scope(self._host.input, steps, error=self._progress.get("error"), meter=meter)

    def _evaluate(self, step: Step, field: str, source: str, scope: Scope) -> Json:
        try:
            return self._evaluator.evaluate(source, scope)
        except ExpressionError as error:
            raise StepFailed(step, f"Step {step.name!r}, {field}: `{source}` failed: {error}") from None

    def _holds(self, step: Step, field: str, source: str, scope: Scope) -> bool:
        value = self._evaluate(step, field, source, scope)
        if not isinstance(value, bool):
            raise StepFailed(step, f"Step {step.name!r}, {field}: `{source}` is not a boolean.")
        return value
