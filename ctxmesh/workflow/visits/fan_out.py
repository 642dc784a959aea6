"""The steps that have many children at once: a map and a parallel."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ctxmesh import jsontext, limits, outages
from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Completion, Map, Step
from ctxmesh.workflow.cel import Meter, NotCheap
from ctxmesh.workflow.moves import Abort, Attempt, Ending, Move
from ctxmesh.workflow.progress import MapSize
from ctxmesh.workflow.visits.base import BYTES_PER_UNIT, StepFailed
from ctxmesh.workflow.visits.calls import CallVisit

RECHECK_SECONDS = 1
MAX_RECHECK_SECONDS = 60
MAX_INPUTS_SHOWN = 1000
_UNITS_TO_LOAD_AN_ITEM = 50
_UNITS_TO_COMPARE_AN_ITEM = 5


class FanOutVisit(CallVisit):
    """A step whose items share lanes. A parallel's items are its branches."""

    def count(self) -> int:
        raise NotImplementedError

    def parallelism(self) -> int:
        raise NotImplementedError

    def assemble(self, results: dict[int, Json]) -> Json:
        """Return the step's output, from the results of its items in their order."""
        raise NotImplementedError

    @property
    def completion(self) -> Completion:
        construct = self.step.map or self.step.parallel
        assert construct
        return construct.completion

    @property
    def waits_for_room(self) -> bool:
        """Whether its items may run one after another while the tenant is at its `maxActiveRuns`."""
        return True

    def advance(self) -> Move:
        if self.progress["phase"] == "running":
            return self.timed_out() or self._fill_lanes()
        self.progress.update({"first": self.host.children, "size": 1})
        count, done = self.count(), self.checkpoint.get("done", {})
        if self.step.map:
            self.progress.setdefault("maps", {})[self.step.name] = MapSize(items=count, reused=len(done))
        if self.completion == "any":
            if not count:
                problem = f"Step {self.step.name!r} needs one item to succeed, and map.over gave no items."
                raise StepFailed(self.step, problem)
        elif count and (allowance := self.host.spawns_left()).left < count:
            needed = sum(self.first_step(item).kind == "call" for item in range(count) if str(item) not in done)
            if needed > (room := max(allowance.left, 0)):
                what = f"The map has {needed:,} items" if self.step.map else f"The parallel has {needed:,} branches"
                message = f"{what}, and the budget has room for {room:,}. {allowance.failure.message}"
                return self.abort(replace(allowance.failure, message=message))
        return self._fill_lanes()

    def item_ended(self, ending: Ending) -> Move:
        progress, failure = self.progress, ending.failure
        if failure and self._has_spent_the_budget(ending, failure):
            return Abort(failure, is_fatal=True)
        if self.completion == "all" and failure:
            return self.fail(failure)
        if self.completion == "any" and not failure:
            return self._finish(ending.position, ending.position + 1)
        if self.completion != "any":
            progress["size"] += ending.size + 1
        if progress["size"] > limits.PAYLOAD_BYTES:
            limit = limits.in_words(limits.PAYLOAD_BYTES)
            raise StepFailed(self.step, f"The output of step {self.step.name!r} is larger than the limit of {limit}.")
        # A costly input is left to the map's own next step. Here, every lane that ends would compute the same one.
        return self._fill_lanes(failure, only_if_cheap=True)

    def _has_spent_the_budget(self, ending: Ending, failure: Failure) -> bool:
        if self.completion == "any":
            return ending.is_fatal and not self.host.open_children  # otherwise another may yet win
        if self.completion == "settled" and failure.type == FailureType.BUDGET_EXCEEDED:
            return ending.is_fatal or self.host.allowance().left < 1  # otherwise it was a nested workflow's own
        return ending.is_fatal

    def _fill_lanes(self, failure: Failure | None = None, only_if_cheap: bool = False) -> Move:
        """Start as many items as may run. `failure` is the latest among the items of an `any`."""
        host, progress, count = self.host, self.progress, self.count()
        due = min(progress.get("recheck", host.now), host.now)
        free = self._lanes(count - self._next_item()) - host.open_children
        allowance = host.allowance() if progress["index"] < count else None
        attempts: list[Attempt] = []
        tried = calls = 0
        while allowance and (item := self._next_item()) < count and len(attempts) < free:
            calls += self.first_step(item).is_plain
            if self.first_step(item).is_plain and calls > allowance.left:
                break
            try:
                if tried and host.is_over_inline_cost:
                    raise NotCheap
                attempts.append(self.attempt(item, only_if_cheap))
            except NotCheap:
                progress["recheck"] = due if only_if_cheap else host.now  # a message that is under way stays valid
                return self.running(attempts)
            except StepFailed as error:
                if self.completion == "all":
                    raise
                if self.completion == "settled":  # as a body it fails in the same way, and has a run to keep the error
                    attempts.append(self.body_attempt(item))
                else:
                    failure = error.failure
                    host.spend(1)
            tried, progress["index"] = tried + 1, item + 1
        if attempts or host.open_children:
            return self.running(attempts)
        if allowance and progress["index"] < count:
            return self.abort(allowance.failure)
        if failure and self.completion == "any":
            return self.fail(failure)
        return self._finish(progress["first"], host.children)

    def _next_item(self) -> int:
        """Pass over the items that a retry reuses, and return the next that is to run."""
        progress, done = self.progress, self.checkpoint.get("done", {})
        while str(progress["index"]) in done:
            progress["index"] += 1
        return progress["index"]

    def _lanes(self, unstarted: int) -> int:
        """Return how many items may be in flight.

        A workflow lends its own place in the tenant to one sub-run, so that it can always go on. More lanes need room.
        """
        host, progress = self.host, self.progress
        wanted = min(self.parallelism(), host.max_fan_out, host.open_children + unstarted)
        lanes = progress.get("lanes", 1)
        if lanes < wanted and host.now >= progress.get("recheck", host.now):
            allowed = min(wanted, host.open_children + host.room_in_tenant()) if self.waits_for_room else wanted
            rechecks = progress["rechecks"] = 1 if allowed > lanes else progress.get("rechecks", 0) + 1
            progress["recheck"] = host.now + outages.backoff(rechecks, RECHECK_SECONDS, MAX_RECHECK_SECONDS, jitter=0)
            lanes = progress["lanes"] = max(lanes, allowed)
        if lanes >= wanted:
            progress.pop("recheck", None)
        return lanes

    def _finish(self, first: int, end: int) -> Move:
        """Succeed with the results of the children in a range of positions."""
        done = self.checkpoint.get("done", {})
        if self.step.map and self.completion != "settled" and not done:
            return self.succeed([first, end])  # the list is put together only if something reads it

        def gather(meter: Meter) -> Json:
            if meter.only_cheap:
                meter.spend((end - first) * _UNITS_TO_LOAD_AN_ITEM + self.progress["size"] // BYTES_PER_UNIT)
            results = {int(item): output for item, output in done.items()} | self.host.outputs_since(first)
            if self.completion == "settled":
                errors = {item: {"error": each.as_json()} for item, each in self.host.failures_since(first).items()}
                results = errors | {item: {"output": output} for item, output in results.items()}
            output = self.assemble({item: results[item] for item in sorted(results)})
            self.measure(self.step, "output", output)
            return output

        return self.succeed(self.host.keep(self.host.evaluate(("gather", first, end), gather)))


class ParallelVisit(FanOutVisit):
    @property
    def waits_for_room(self) -> bool:
        """A branch that pauses may wait for what another is to do, so the two cannot take turns."""
        return not self.host.can_pause(self.step)

    def attempt_ended(self, ending: Ending) -> Move:
        # Noted even if the time is up, since a retry will reuse a branch that has succeeded.
        is_winner = self.completion == "any" and not ending.failure
        if self.completion == "settled" or not ending.failure:
            earlier = {} if is_winner else self.progress.get("exports", {})
            self.progress["exports"] = earlier | self.exports_of(ending)
        return super().attempt_ended(ending)

    def count(self) -> int:
        return len(self.step.bodies)

    def parallelism(self) -> int:
        return self.count()

    def first_step(self, item: int | None) -> Step:
        return self.spec.by_name[self.step.bodies[item or 0]]

    def assemble(self, results: dict[int, Json]) -> Json:
        return {self.step.bodies[item]: result for item, result in results.items()}

    def preview(self) -> dict[str, Json]:
        return {"input": {name: self.call_input(item, False) for item, name in enumerate(self.step.bodies)}}


class MapVisit(FanOutVisit):
    def count(self) -> int:
        return len(self._items())

    def parallelism(self) -> int:
        return self._map.parallelism

    def assemble(self, results: dict[int, Json]) -> Json:
        return list(results.values())

    def attempt(self, item: int | None, only_if_cheap: bool = False) -> Attempt:
        return replace(super().attempt(item, only_if_cheap), identity=self._identity(item or 0))

    def call_input(self, item: int | None, only_if_cheap: bool) -> Json:
        value = self._items()[item or 0]
        if self.first_step(item).input is None:
            return value
        return self.host.evaluate(("input", item), lambda meter: self._input_for(value, meter)[0], only_if_cheap)

    def body_attempt(self, item: int | None) -> Attempt:
        return replace(super().body_attempt(item), input=self._items()[item or 0], identity=self._identity(item or 0))

    def preview(self) -> dict[str, Json]:
        items = self._items()
        if self.first_step(0).input is None:
            return {"input": items}
        inputs = self.host.evaluate("preview", partial(self._first_inputs, items))
        return {"input": inputs} if len(inputs) == len(items) else {"input": inputs, "items": items}

    @property
    def _map(self) -> Map:
        assert self.step.map
        return self.step.map

    def _items(self) -> list[Json]:
        def over(meter: Meter) -> list[Json]:
            items = self.evaluate(self.step, "map.over", self._map.over, self.scope(meter))
            if not isinstance(items, list):
                raise self.bad_value(self.step, "map.over", self._map.over, "is not a list.")
            return items

        items: list[Json] = self.host.cached(self.progress["visits"], lambda: self.host.evaluate("over", over))
        return items

    def _identity(self, item: int) -> str:
        """Return the item's value, and which it is among equal ones. A nested workflow's retry may get another list."""
        items = self._items()

        def number_equals(meter: Meter) -> list[int]:
            if meter.only_cheap:
                meter.spend(len(items) * _UNITS_TO_COMPARE_AN_ITEM)
            counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
            return [next(counters[jsontext.canonical(each)]) for each in items]

        key = self.progress["visits"], "occurrences"
        occurrences = self.host.cached(key, lambda: self.host.evaluate("occurrences", number_equals))
        return f"{occurrences[item]} {jsontext.canonical(items[item])}"

    def _input_for(self, value: Json, meter: Meter) -> tuple[Json, int]:
        scope, body = self.scope(meter), self.first_step(0)
        scope = replace(scope, items={**scope.items, self._map.as_: lambda: value}, map_step=self.step.name)
        return self.compute(body, "input", body.input, scope)

    def _first_inputs(self, items: list[Json], meter: Meter) -> list[Json]:
        """Compute the inputs of the first items: as many as fit the limit of a payload, and one budget."""
        inputs, total = list[Json](), 0
        for item in items[:MAX_INPUTS_SHOWN]:
            try:
                input, size = self._input_for(item, meter)
            except StepFailed:
                if not inputs:
                    raise
                break
            inputs.append(input)
            if (total := total + size) >= limits.PAYLOAD_BYTES:
                break
        return inputs
