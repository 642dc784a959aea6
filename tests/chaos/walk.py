"""The workflow half of the reference interpreter: the walk of one run through a workflow, or through one body of it."""

from collections import ChainMap, Counter, deque
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from unittest.mock import ANY

from tests.chaos import people
from tests.chaos.generator import IGNORED
from tests.chaos.results import OUT_OF_BUDGET, UNFINISHED, CutShort, Result, expect, has_no_room, result_of

NOT_RETRIED = ("cancelled", "budget_exceeded", "guardrail_denied")


@dataclass(frozen=True)
class Scope:
    input: Any
    steps: ChainMap = field(default_factory=ChainMap)
    """The first of its maps has this walk's own outputs, and the others those of the walks around it."""
    error: tuple[str, str] | None = None
    items: dict = field(default_factory=dict)
    """By name, the innermost last."""
    retries: int = 0
    """Those of the nearest map, loop or parallel that has any."""


class End(NamedTuple):
    """How the last attempt at a step, an item, an iteration or a branch ended."""

    run: dict
    result: Result | None
    """None if it needed another sub-run, which never started."""
    walk: "Walk | None"
    outputs: dict
    """What it leaves for later steps to read."""

    @property
    def succeeded(self):
        return self.result is not None and not self.result.error


class _Spent(Exception):
    """A body has spent the budget, which ends the workflow whatever the `completion`."""


class Walk:
    """`earlier` is the walk of the run that this one retries or, with `from_step`, forks.

    `cancellable` grows as maps and parallels are decided.
    """

    def __init__(self, evidence, run, cancellable, scope=None, earlier=None, from_step=None):
        self._evidence, self._run, self._cancellable, self._earlier = evidence, run, cancellable, earlier
        self._spec = evidence.world.workflows[run["workflow"]]
        self._steps = {step["name"]: step for step in self._spec["steps"]}
        self._left, self._approvals = deque(evidence.events(run, "step")), deque(evidence.events(run, "approval"))
        self._scope = scope or Scope(run["input"])
        self._step = self._steps[run["step"]] if run["kind"] == "body" else self._spec["steps"][0]
        self._on_entry = {}
        """Its own outputs, as they were when it came to its step."""
        self._from_step, self._arrivals = from_step, {}
        """For each step that it came to, its outputs and its error as they were the last time."""
        self._revisits = Counter()
        """How often it has come to each step that it has since left."""
        self._ends, self._reusable = {}, {}
        """By item, for its step: in this run, and in those that it retries."""
        self._has_succeeded = self._was_granted = False
        """Whether its step has succeeded, and whether it had in the run that this one retries."""
        self.children = deque(evidence.children(run))
        """Those that no step has accounted for yet."""
        self.below = {}
        """The walks of the children that are bodies or workflows, by id."""

    @cached_property
    def result(self):
        """A `Result`, `OUT_OF_BUDGET` or `UNFINISHED`."""
        try:
            result = self._walk()
            expect("the list of further steps", [event["data"]["step"] for event in self._left], [])
            return result
        except CutShort as short:
            expect("the list of steps after it stopped", [event["data"]["step"] for event in self._left], [])
            met_a_budget = any(end.result and end.result.error == "budget_exceeded" for end in self._ends.values())
            spawns = short.spawns or int(met_a_budget)
            if not (spawns and has_no_room(self._evidence, self._run, spawns)):
                return UNFINISHED
        except _Spent:
            pass
        self._cancellable |= {child["id"] for child in self._evidence.children(self._run)}
        return OUT_OF_BUDGET

    def finished(self):
        assert self.result
        return self

    def _walk(self):
        earlier = self._earlier and self._earlier.finished()
        if self._from_step:
            outputs, error = earlier._arrivals[self._from_step]
            self._step, self._scope = (
                self._steps[self._from_step],
                Scope(self._run["input"], ChainMap({**outputs}), error),
            )
        elif earlier:
            self._step, self._reusable = earlier._step, earlier._reusable | earlier._ends
            self._scope = replace(self._scope, error=earlier._scope.error)
            self._scope.steps.update(earlier._on_entry)
            self._revisits += earlier._revisits
            self._was_granted = self._has_succeeded = earlier._has_succeeded
        while True:
            step, self._on_entry = self._step, dict(self._scope.steps.maps[0])
            self._arrivals[step["name"]] = self._on_entry, self._scope.error
            result, outputs = self._perform(step)
            self._has_succeeded = not result.error
            following = self._leave(step, result, outputs)
            if not following:
                break
            self._revisits[step["name"]] += 1
            self._step, self._ends, self._reusable = self._steps[following], {}, {}
            self._has_succeeded = self._was_granted = False
        if "output" in self._spec and self._run["kind"] != "body" and not result.error:
            return Result(_computed(self._spec["output"], self._scope))
        return result

    def _leave(self, step, result, outputs):
        """Return the next step. The run's `step` events say how far it came, and are checked on the way."""
        if not self._left:
            raise CutShort
        if result.error:
            catchers = (each for each in step.get("catch", []) if {"*", result.error} & set(each["errors"]))
            if following := next((each["next"] for each in catchers), ""):
                self._scope = replace(self._scope, error=(result.error, result.node))
        else:
            self._scope.steps.update(outputs)
            following = self._following(step)
        seen, status = self._left.popleft()["data"], "failed" if result.error else "succeeded"
        expect("the step left", (seen["step"], seen["status"], seen["next"] or ""), (step["name"], status, following))
        return following

    def _following(self, step):
        for branch in step.get("branches", []):
            if branch["when"].meaning(self._scope):
                return branch["to"]
        edges = {**step, **step.get("map", {}), **step.get("loop", {}), **step.get("parallel", {})}
        return next(filter(None, map(edges.get, ("next", "default", "join", "then"))), "")

    def _perform(self, step):
        """Return the step's result, and the outputs that it leaves if that is a success."""
        name, left = step["name"], {}
        if name.endswith(IGNORED):
            result = self._time_out(step)
        elif step.get("approval") and not self._is_granted(people.approves(self._run, name)):
            result = Result(error="cancelled", node=name)
        elif "value" in step:
            result = Result(_computed(step["value"], self._scope))
        elif "ask" in step:
            answer = people.answer(_input_of(step, self._scope))
            result = Result(answer) if self._is_granted(answer is not None) else Result(error="cancelled", node=name)
        elif "signal" in step.get("wait", {}):  # the checker sees to it that each step got the right one
            result = Result(self._left[0]["data"].get("output") if self._left else None)
        elif "loop" in step:
            result = self._loop(step)
        elif "map" in step or "parallel" in step:
            result, left = self._fan_out(step)
        elif _is_call(step):
            result = _or_cut_short(self._reused(None) or self._attempts(step, None, self._scope, self.children))
        else:
            return Result(), {}
        return result, {**left, name: result.output}

    def _time_out(self, step):
        """The branches of a parallel are stopped, and with a slow worker they may not even have started."""
        branches, result = step.get("parallel", {}).get("do", []), Result(error="timeout", node=step["name"])
        while self.children and self.children[0]["step"] in branches:
            child = self.children.popleft()
            by_a_user = child["id"] in self._cancellable and step["parallel"]["completion"] == "all"
            if by_a_user and self._left and self._left[0]["data"]["error"]["type"] == "cancelled":  # it came first
                result = Result(error="cancelled", node=child["step"])
            self._cancellable.add(child["id"])
        if branches and not self._left:
            raise CutShort(1)
        return result

    def _is_granted(self, decision):
        """A retry need not ask again about a step that had succeeded, but had not been left."""
        decided = self._approvals[0] if self._approvals else None
        is_of_a_later_visit = decided and self._left and self._left[0]["seq"] < decided["seq"]
        if not decided or is_of_a_later_visit or decided["data"]["step"] != self._step["name"]:
            if not self._was_granted:
                raise CutShort(
                    int(_is_call(self._step) and self._step["name"] in self._on_entry)
                )  # a revisit pays first
            return True
        self._approvals.popleft()
        return decision

    # Sub-runs and bodies

    def _reused(self, item):
        end = self._reusable.get(item)
        return end if end and end.succeeded else None

    def _attempts(self, step, item, scope, children):
        """Take the attempts at a call, or the one run of a body, from the front of `children`."""
        is_body = item is not None and not _is_plain(step)
        if not children:
            raise CutShort(0 if is_body else 1)
        end = self._body(step, item, scope, children.popleft()) if is_body else self._call(step, item, scope, children)
        self._ends[item] = end
        return end

    def _call(self, step, item, scope, children):
        wanted = step["name"], item, step.get("agentRef") or step["workflowRef"], _input_of(step, scope)
        for retry in range(1 + (step.get("retries") or scope.retries)):
            if not children:
                return self._ends[item]._replace(result=None)
            child = children.popleft()
            seen = child["step"], child["item"], child["agent"] or child["workflow"], child["input"]
            expect("the next sub-run", seen, wanted)
            self._link(child, item, (self._ends if retry else self._reusable).get(item))
            result = result_of(self._evidence, child)
            walk = self._walk_of(child, None, item, is_first=not retry) if child["workflow"] else None
            if step.get("approval") and item is not None and not retry:
                self._check_gate(step, child, walk)
            outputs = {} if result.error else {step["name"]: result.output}
            self._ends[item] = End(child, result._replace(node=step["name"]) if result.error else result, walk, outputs)
            if not result.error or result.error in NOT_RETRIED:
                break
        return self._ends[item]

    def _link(self, child, item, retried):
        """Note the attempt before a sub-run. It may be the one at the same place in an earlier attempt at this run."""
        evidence, name = self._evidence, self._step["name"]
        place = name, self._revisits[name], item
        earlier = (evidence.last_child_at.get((each["id"], place)) for each in evidence.attempts_before(self._run))
        if before := retried.run if retried else next(filter(None, earlier), None):
            evidence.attempt_before[child["id"]] = before
        evidence.last_child_at[self._run["id"], place] = child

    def _check_gate(self, step, child, walk):
        """The approval of a body that is one call is asked on that call's own run, which a denial cancels."""
        is_decided = bool(self._evidence.events(child, "approval"))
        is_approved = is_decided and people.approves(child, step["name"])
        if is_decided and walk:
            walk._approvals.popleft()
        if is_decided and not is_approved:
            self._cancellable.add(child["id"])
        if not is_approved:
            expect("the start of an item that nobody approved", child["startedAt"], None)

    def _body(self, step, item, scope, child):
        expect("the next body", (child["kind"], child["step"], child["item"]), ("body", step["name"], item))
        self._link(child, item, self._reusable.get(item))
        walk = self._walk_of(child, replace(scope, steps=ChainMap({}, dict(scope.steps))), item, is_first=True)
        result = result_of(self._evidence, child)
        if result.error:
            result = result._replace(node=result.node or step["name"])
        return End(child, result, walk, walk.finished()._scope.steps.maps[0])

    def _walk_of(self, child, scope, item, is_first):
        before = self._reusable.get(item) if is_first else None
        walk = self.below[child["id"]] = Walk(self._evidence, child, self._cancellable, scope, before and before.walk)
        return walk

    def _within(self, owner):
        return replace(self._scope, retries=owner.get("retries") or self._scope.retries)

    def _loop(self, step):
        loop = step["loop"]
        for iteration in range(loop["maxIterations"]):
            body = self._steps[loop["do"]]
            end = self._reused(iteration) or self._attempts(body, iteration, self._within(step), self.children)
            if (result := _or_cut_short(end)).error:
                break
            self._scope.steps.update({**end.outputs, step["name"]: result.output})
            if loop["until"].meaning(self._scope):
                break
        return result

    def _fan_out(self, step):
        """Return the result of a map or a parallel, and the outputs of the steps in it that can be read after it."""
        fan_out, scope = step.get("map") or step["parallel"], self._within(step)
        if "map" in step:
            items = fan_out["over"].meaning(scope)
            lanes = [(fan_out["do"], replace(scope, items={**scope.items, fan_out["as"]: item})) for item in items]
        else:
            lanes = [(first, scope) for first in fan_out["do"]]
        ends = self._items(lanes, fan_out["completion"])
        if isinstance(ends, Result):
            return ends, {}
        outputs = {
            index: _settled(end.result) if fan_out["completion"] == "settled" else end.result.output
            for index, end in sorted(ends.items())
        }
        if "map" in step:
            return Result(list(outputs.values())), {}
        left = {name: output for end in ends.values() for name, output in end.outputs.items()}
        return Result({lanes[index][0]: output for index, output in outputs.items()}), left

    def _items(self, lanes, completion):
        """Return the ends of the items that count, by index, or else the failure of the whole."""
        ends = {index: end for index in range(len(lanes)) if (end := self._reused(index))}
        started = {}
        while self.children and self.children[0]["step"] in {first for first, _ in lanes}:
            started.setdefault(self.children[0]["item"], deque()).append(self.children.popleft())
        if completion == "settled" and self._was_granted and self._left and not started:  # it had only to be left
            ends = {index: end for index, end in self._reusable.items() if not self._ended_with_its_parent(end.run)}
        pending = [index for index in range(len(lanes)) if index not in ends]
        expect("the list of items that started", sorted(started), pending[: len(started)])
        for index, tries in started.items():
            first, scope = lanes[index]
            ends[index] = self._attempts(self._steps[first], index, scope, tries)
            expect("the list of an item's further attempts", [each["id"] for each in tries], [])

        by_ending = sorted(ends, key=lambda index: (index in started, self._evidence.ended(ends[index].run)))
        for place, index in enumerate(by_ending):
            end = ends[index]
            if {"all": not end.succeeded, "any": end.succeeded, "settled": end.result is None or _is_spent(end)}[
                completion
            ]:
                self._cancellable |= {ends[loser].run["id"] for loser in by_ending[place + 1 :]}
                return {index: end} if end.succeeded else _or_cut_short(end)
        if unstarted := pending[len(started) :]:
            if by_ending and _is_spent(ends[by_ending[-1]]):
                raise _Spent
            calls = sum(_is_call(self._steps[lanes[index][0]]) for index in unstarted)
            raise CutShort(calls if completion != "any" and not started else min(calls, 1))
        return _or_cut_short(ends[by_ending[-1]]) if completion == "any" else ends

    def _ended_with_its_parent(self, run):
        parent = self._evidence.runs[run["parentRunId"]]
        return run["status"] == "cancelled" and run["finishedAt"] == parent["finishedAt"]


def _is_call(step):
    return "agentRef" in step or "workflowRef" in step


def _is_plain(step):
    return _is_call(step) and not any(map(step.get, ("next", "branches", "default", "catch")))


def _is_spent(end):
    is_body = end.run["kind"] == "body"
    return is_body and end.walk.result is OUT_OF_BUDGET and end.result.error == "budget_exceeded"


def _or_cut_short(end):
    if end.result is None:
        raise CutShort(1)
    if _is_spent(end):
        raise _Spent
    return end.result


def _settled(result):
    if result.error:
        return {"error": {"type": result.error, "node": result.node, "message": ANY}}
    return {"output": result.output}


def _computed(form, scope):
    return {key: each.meaning(scope) for key, each in form.items()} if isinstance(form, dict) else form.meaning(scope)


def _input_of(step, scope):
    return _computed(step["input"], scope) if "input" in step else [scope.input, *scope.items.values()][-1]
