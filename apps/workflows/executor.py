"""A workflow's run: the interpreter decides, and this turns its moves into the engine's outcomes."""

import json
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import assert_never

from apps.agents import drafts as agent_drafts
from apps.agents.screening import misfit
from apps.runs import ids
from apps.runs.brief import Brief
from apps.runs.engine import budgets, store
from apps.runs.engine.budgets import Limit
from apps.runs.engine.executors import Executor
from apps.runs.engine.outcomes import (
    Ask,
    Decision,
    Draft,
    Fail,
    Finish,
    Outcome,
    Proceed,
    Recheck,
    Spawn,
    cancelled,
    fail,
)
from apps.runs.engine.tree import Tree
from apps.runs.models import Run
from apps.workflows import drafts, pins
from ctxmesh import jsontext
from ctxmesh.errors import Refusal
from ctxmesh.failures import Failure, FailureType, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.interpreter import Interpreter
from ctxmesh.workflow.progress import (
    Abort,
    Allowance,
    Attempt,
    Complete,
    Continue,
    Ending,
    Launch,
    Move,
    OutputRef,
    Pause,
)


class WorkflowExecutor(Executor):
    def advance(self, tree: Tree, run: Run) -> Outcome:
        walk = Walk(tree, run)
        if run.step and not run.state["visits"]:  # any other input was checked before its run was made
            try:
                drafts.check_input(walk.spec, walk.input())
            except Refusal as refusal:
                return fail(FailureType.PLATFORM_ERROR, refusal.message)
        if gates := run.state.get("gates"):
            fork = {"forkedFromRunId": run.brief["forked_from"], "fromStep": run.state["step"]}
            return Ask({"kind": "step_approval", **gates[0], **fork, **walk.interpreter.preview()})
        return walk.outcome(walk.interpreter.advance())

    def child_ended(self, tree: Tree, run: Run, child: Run) -> Outcome:
        walk, failure = Walk(tree, run), child.failure
        if failure and failure.node != child.step:
            failure = Failure(failure.type, f"In {child.label}, at step {failure.node}: {failure.message}", child.step)
        size = 0 if failure or child.item is None else len(jsontext.dumps(tree.read(child.id, "output")))
        ending = Ending(child.position or 0, child.item, child.brief.get("retry", 0), failure, size)
        return walk.outcome(walk.interpreter.attempt_ended(ending))

    def decided(self, tree: Tree, run: Run, decision: Decision) -> Outcome:
        if gates := run.state.get("gates"):
            run.state["gates"] = gates[1:]
            return Proceed() if decision.approved else cancelled(decision.denial("the fork"))
        walk = Walk(tree, run)
        return Proceed() if decision.approved else walk.outcome(walk.interpreter.denied(decision.denial("it")))


class Walk:
    """One look at a workflow's run. It is the interpreter's `Host`."""

    def __init__(self, tree: Tree, run: Run) -> None:
        self._tree, self._run = tree, run
        self._pinned, self._name = pins.load(run.brief["pin"]), run.workflow or pins.INLINE
        self.spec = self._pinned.specs[self._name]

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.spec, self._pinned.evaluator(self._name), self._run.state, self)

    def outcome(self, move: Move) -> Outcome:
        match move:
            case Launch(attempts, recheck):
                return Spawn([self._draft(each) for each in attempts], self._recheck(recheck) if recheck else None)
            case Pause(step):
                return Ask(_approval(step) | self.interpreter.preview())
            case Continue():
                return Proceed()
            case Complete(output):
                return self._finish(output)
            case Abort(failure):
                return Fail(failure)
            case _:
                assert_never(move)

    @property
    def now(self) -> float:
        return self._tree.now.timestamp()

    @property
    def children(self) -> int:
        return self._run.children

    @property
    def open_children(self) -> int:
        return self._run.open_children

    @property
    def max_fan_out(self) -> int:
        return budgets.max_fan_out(self._tree, self._run)

    def input(self) -> Json:
        return self._payload("input")

    def output(self, place: OutputRef) -> Json:
        if isinstance(place, str):
            return self._payload("memory")[place]
        if isinstance(place, int):
            child_id = ids.child_id(self._run.id, place)
            return self._tree.recall((child_id, "output"), lambda: self._tree.read(child_id, "output"))
        return self._tree.recall((self._run.id, *place), lambda: self._gather(place))

    def once(self, key: int, compute: Callable[[], Json]) -> Json:
        return self._tree.recall((self._run.id, key), compute)

    def room(self) -> Allowance:
        return _room(budgets.tightest(self._tree, self._run))

    def room_for_good(self) -> Allowance:
        return _room(min(budgets.for_tree(self._tree, self._run), key=lambda limit: limit.left))

    def room_in_tenant(self) -> int:
        return budgets.room_in_tenant(self._tree).left

    def spend(self, spawns: int) -> None:
        budgets.spend(self._tree, self._run, spawns)

    def note(self, event: dict[str, Json]) -> None:
        self._tree.emit(self._run, "step", event)

    def _payload(self, column: str) -> Json:
        return self._tree.recall((self._run.id, column), lambda: self._tree.read(self._run.id, column))

    def _gather(self, positions: list[int]) -> list[Json]:
        self._tree.flush()
        return outputs_between(self._run, positions)

    def _recheck(self, at: float) -> Recheck:
        message = f"More items of step {self._run.state['step']!r} wait for room under the tenant's maxActiveRuns."
        return Recheck(datetime.fromtimestamp(at, UTC), WaitReason.TENANT_QUOTA.because(message))

    def _finish(self, output: Json) -> Outcome:
        if self._run.step and (fault := misfit(self._tree.read(self._run.id, "output_schema"), output)):
            return fail(FailureType.AGENT_ERROR, fault)
        return Finish(output)

    def _draft(self, attempt: Attempt) -> Draft:
        step = attempt.step
        if step.workflow_ref:
            nested = self._pinned.specs[step.workflow_ref]
            draft = drafts.nested(
                drafts.pinned(self._run.brief["pin"], step.workflow_ref, nested, attempt.input), nested
            )
        else:
            draft = agent_drafts.for_agent(self._tree.catalog, step.agent_ref or "", attempt.input)
        brief: Brief = {**draft.brief, "registry": self.spec.registry_ref}
        if timeouts := [each for each in (step.timeout_seconds, brief.get("timeout")) if each]:
            brief["timeout"] = min(timeouts)
        if attempt.retry:
            brief["retry"] = attempt.retry
        # A body's approval is asked of each item or iteration, on its own run.
        gated = step.gate and attempt.item is not None and not attempt.retry
        return replace(
            draft,
            brief=brief,
            step=step.name,
            item=attempt.item,
            output_schema=step.output_schema,
            delay=attempt.delay,
            delayed_by=attempt.after and WaitReason.RETRY.because(f"The last attempt failed: {attempt.after.message}"),
            expires_at=datetime.fromtimestamp(attempt.deadline, UTC) if attempt.deadline else None,
            gate=_approval(step) | {"input": attempt.input} if gated else None,
        )


def outputs_between(run: Run, positions: list[int]) -> list[Json]:
    """A map's output: that of each child in the range which succeeded, in item order."""
    rows = store.execute(
        """
        SELECT output FROM runs_run
        WHERE parent_id = %s AND position >= %s AND position < %s AND status = 'succeeded' ORDER BY item
        """,
        [run.id, *positions],
    )
    return [json.loads(output) for (output,) in rows]


def _approval(step: Step) -> dict[str, Json]:
    assert step.gate
    return {"kind": "step_approval", "step": step.name, "by": step.gate.by}


def _room(limit: Limit) -> Allowance:
    type = FailureType.PLATFORM_ERROR if limit.code == "caller_not_allowed" else FailureType.BUDGET_EXCEEDED
    return Allowance(limit.left, Failure(type, limit.message))
