"""Walking a workflow's graph. It decides, and changes nothing but its `Progress`."""

import random
from dataclasses import replace
from functools import partial

from ctxmesh import jsontext, limits
from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import ANY_FAILURE, Loop, Map, Step, WorkflowSpec
from ctxmesh.workflow import retries
from ctxmesh.workflow.cel import Evaluator, ExpressionError, Scope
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


class StepFailed(Exception):
    def __init__(self, step: Step, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(FailureType.PLATFORM_ERROR, message, step.name)


def beginning(step: str) -> Progress:
    return Progress(step=step, phase="enter", entered=[], visits=0, outputs={})


class Interpreter:
    def __init__(self, spec: WorkflowSpec, evaluator: Evaluator, progress: Progress, run: Host) -> None:
        self._spec, self._evaluator, self._progress, self._run = spec, evaluator, progress, run

    def advance(self) -> Move:
        """Go on until there is something to wait for, or one step has come to its end without that."""
        progress = self._progress
        if progress["phase"] in ("succeeded", "failed") and (end := self._leave()):
            return end
        if progress["phase"] == "enter" and (halt := self._enter()):
            return halt
        if progress["phase"] == "start":
            allowed = self._step.body and self._step.timeout_seconds
            progress["deadline"] = self._run.now + allowed if allowed else None
        try:
            if self._step.map and progress["phase"] == "running":
                return self._fill_window(self._step.map)
            if self._step.map:
                return self._start_map(self._step.map)
            if self._step.loop:
                return self._iterate(self._step.loop)
            return self._launch(self._attempt(self._step))
        except StepFailed as error:
            return self._fail(error.failure)

    def denied(self, message: str) -> Move:
        return self._fail(Failure(FailureType.CANCELLED, message, self._step.name))

    def preview(self) -> dict[str, Json]:
        """What the step that is next will be given, for the person who is asked to approve it."""
        fan_out = self._step.map
        try:
            if fan_out is None:
                return {"input": self._attempt(self._body).input}
            items, inputs, size = self._items(fan_out), list[Json](), 0
            if self._body.input is None:
                return {"input": items}
            while len(inputs) < min(len(items), MAX_INPUTS_SHOWN) and size < limits.PAYLOAD_BYTES:
                inputs.append(self._attempt(self._body, len(inputs)).input)
                size += len(jsontext.dumps(inputs[-1]))
            return {"input": inputs} if len(inputs) == len(items) else {"input": inputs, "items": items}
        except StepFailed as error:  # it is met again, and reported, once the step starts
            return {"error": error.failure.message}

    def attempt_ended(self, ending: Ending) -> Move:
        step, progress = self._step, self._progress
        if self._time_left() == 0:
            message = f"It did not finish within its timeout of {step.timeout_seconds:g} s."
            return self._fail(Failure(FailureType.TIMEOUT, message, step.name))
        try:
            if ending.failure and (retry := self._retry(ending, ending.failure)):
                return retry
            if step.map:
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
        elif (room := self._run.room()).left < 1:
            return self._abort(room.failure)
        else:
            progress["owes"] = True
        progress.update({"phase": "start", "index": 0, "visits": progress["visits"] + 1})
        return Pause(step) if step.gate else None

    def _succeed(self, output: OutputRef) -> Move:
        self._progress.update({"phase": "succeeded", "output": output})
        return Continue()

    def _fail(self, failure: Failure) -> Move:
        self._progress.update({"phase": "failed", "failure": failure.as_json()})
        return Continue()

    def _abort(self, failure: Failure) -> Move:
        """A failure that no catcher sees."""
        return Abort(replace(failure, node=self._step.name))

    def _leave(self) -> Move | None:
        """Go to the next step, or end the workflow."""
        step, progress = self._step, self._progress
        progress.pop("lanes", None)
        progress.pop("recheck", None)
        if progress.pop("owes", False):
            self._run.spend(1)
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
        self._run.note({"step": step.name, **outcome, "next": target or None})
        if failure and target is None:
            return Abort(Failure(FailureType(failure["type"]), failure["message"], failure["node"]))
        if not target:
            return Complete(None if output is None else self._run.output(output))
        progress.update({"step": target, "phase": "enter"})
        return None

    def _follow(self, step: Step, outputs: dict[str, OutputRef]) -> str:
        for index, branch in enumerate(step.branches):
            if self._holds(step, f"branches[{index}].when", branch.when, self._scope(outputs)):
                return branch.to
        return step.next or step.default or (step.map.join if step.map else step.loop.then if step.loop else "")

    # Attempts

    def _attempt(self, step: Step, item: int | None = None) -> Attempt:
        fan_out = self._step.map
        scope = self._scope(self._progress["outputs"])
        if fan_out and item is not None:
            scope = replace(scope, item=(fan_out.as_, self._items(fan_out)[item]), map_step=self._step.name)
        if step.input is None:
            return Attempt(step, scope.item[1] if scope.item else scope.input(), item)
        input = {
            key: self._evaluate(step, f"input.{key}", value, scope) if isinstance(value, str) else value
            for key, value in step.input.items()
        }
        try:
            jsontext.check_limits(input)
        except jsontext.JsonError as error:
            raise StepFailed(step, f"The input of step {step.name!r} {error}.") from None
        return Attempt(step, input, item)

    def _launch(self, attempt: Attempt) -> Move:
        if (room := self._run.room()).left < 1:
            return self._abort(room.failure)
        return self._running([attempt])

    def _time_left(self) -> float | None:
        """Of a map or a loop, which has no run of its own to expire. Its attempts expire for it."""
        deadline = self._progress.get("deadline")
        return None if deadline is None else max(0, deadline - self._run.now)

    def _running(self, attempts: list[Attempt]) -> Move:
        if deadline := self._progress.get("deadline"):
            attempts = [replace(each, deadline=deadline + TICK) for each in attempts]
        self._progress.pop("owes", None)
        self._progress["phase"] = "running"
        return Launch(attempts, self._progress.get("recheck"))

    def _retry(self, ending: Ending, failure: Failure) -> Move | None:
        policy = self._body if self._body.retries else self._step
        delay, left = retries.delay(policy, failure.type, ending.retry, random.random()), self._time_left()
        if delay is None or (left is not None and delay >= left):
            return None
        attempt = self._attempt(self._body, ending.item)
        move = self._launch(replace(attempt, retry=ending.retry + 1, delay=delay, after=failure))
        another_may_win = self._step.map and self._step.map.completion == "any" and self._run.open_children
        return None if isinstance(move, Abort) and another_may_win else move

    # Loops

    def _iterate(self, loop: Loop) -> Move:
        step, progress = self._step, self._progress
        if progress["phase"] == "until" and (
            self._holds(step, "loop.until", loop.until, self._scope(progress["outputs"]))
            or progress["index"] >= loop.max_iterations
        ):
            return self._succeed(progress["outputs"][step.name])
        progress["index"] += 1
        return self._launch(self._attempt(self._body, progress["index"] - 1))

    # Maps

    def _start_map(self, fan_out: Map) -> Move:
        step, first = self._step, self._run.children
        self._progress.update({"first": first, "size": 1})
        count = len(self._items(fan_out))
        if not count and fan_out.completion == "any":
            raise StepFailed(step, f"Step {step.name!r} needs one item to succeed, and map.over gave no items.")
        if not count:
            return self._succeed([first, first])
        if fan_out.completion == "all" and (room := self._run.room_for_good()).left < count:
            message = f"The map has {count:,} items, and the budget has room for {max(room.left, 0):,}."
            return self._abort(replace(room.failure, message=f"{message} {room.failure.message}"))
        return self._fill_window(fan_out)

    def _item_ended(self, fan_out: Map, ending: Ending) -> Move:
        if fan_out.completion == "any" and not ending.failure:
            return self._succeed([ending.position, ending.position + 1])
        if fan_out.completion == "all" and ending.failure:
            return self._fail(ending.failure)
        self._progress["size"] += ending.size + 1
        if self._progress["size"] > limits.PAYLOAD_BYTES:
            limit = limits.in_words(limits.PAYLOAD_BYTES)
            raise StepFailed(self._step, f"The output of step {self._step.name!r} is larger than the limit of {limit}.")
        return self._fill_window(fan_out, ending.failure)

    def _fill_window(self, fan_out: Map, failure: Failure | None = None) -> Move:
        """`failure` is the latest among the items of an `any`."""
        progress, count = self._progress, len(self._items(fan_out))
        free = self._lanes(fan_out, count - progress["index"]) - self._run.open_children
        room = self._run.room() if progress["index"] < count else None
        attempts: list[Attempt] = []
        for _ in range(min(room.left, count - progress["index"]) if room else 0):
            if len(attempts) >= free:
                break
            progress["index"] += 1
            try:
                attempts.append(self._attempt(self._body, progress["index"] - 1))
            except StepFailed as error:
                if fan_out.completion == "all":
                    raise
                failure = error.failure
                self._run.spend(1)
        if attempts or self._run.open_children:
            return self._running(attempts)
        if room and progress["index"] < count:
            return self._abort(room.failure)
        return self._fail(failure) if failure else self._succeed([progress["first"], self._run.children])

    def _lanes(self, fan_out: Map, unstarted: int) -> int:
        """A workflow lends its own place in the tenant to one sub-run, so it can always go on. More lanes need room."""
        progress, now = self._progress, self._run.now
        wanted = min(fan_out.parallelism, self._run.max_fan_out, self._run.open_children + unstarted)
        lanes = progress.get("lanes", 1)
        if lanes < wanted and now >= progress.get("recheck", now):
            room = self._run.room_in_tenant()
            lanes = progress["lanes"] = max(lanes, min(wanted, self._run.open_children + room))
            progress["recheck"] = now + RECHECK_SECONDS
        if lanes >= wanted:
            progress.pop("recheck", None)
        return lanes

    def _items(self, fan_out: Map) -> list[Json]:
        items: list[Json] = self._run.once(self._progress["visits"], partial(self._over, fan_out))
        return items

    def _over(self, fan_out: Map) -> list[Json]:
        items = self._evaluate(self._step, "map.over", fan_out.over, self._scope(self._progress["outputs"]))
        if not isinstance(items, list):
            raise StepFailed(self._step, f"Step {self._step.name!r}, map.over: `{fan_out.over}` is not a list.")
        return items

    # Expressions

    def _scope(self, outputs: dict[str, OutputRef]) -> Scope:
        steps = {name: partial(self._run.output, place) for name, place in outputs.items()}
        return Scope(self._run.input, steps, error=self._progress.get("error"))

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
