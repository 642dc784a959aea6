"""A workflow's run. The interpreter decides, and this turns its moves into the engine's outcomes."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar, assert_never, cast

from ctxmesh import jsontext
from ctxmesh.engine import budgets, checks, ids, workflow_requests
from ctxmesh.engine.agent_requests import for_agent
from ctxmesh.engine.budgets import Limit
from ctxmesh.engine.outcomes import (
    Ask,
    Decision,
    Fail,
    Finish,
    Outcome,
    Proceed,
    Recheck,
    RunRequest,
    Spawn,
    cancelled,
    fail,
)
from ctxmesh.engine.pins import INLINE
from ctxmesh.engine.runs import PayloadName, Run, RunContext
from ctxmesh.engine.transaction import MAX_INLINE_COST, Executor, UnitOfWork
from ctxmesh.failures import Failure, FailureType, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.cel import Meter, NotCheap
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
    Progress,
)

T = TypeVar("T")


class WorkflowExecutor(Executor):
    def require_readable(self, uow: UnitOfWork, run: Run) -> None:
        uow.pin(run)

    def advance(self, uow: UnitOfWork, run: Run) -> Outcome:
        host = RunHost(uow, run)
        if run.step and not run.state["visits"]:  # any other input was checked before its run was made
            faults = checks.mismatches(uow, host.spec.input_schema, host.input(), ("input",))
            if faults:
                return fail(FailureType.PLATFORM_ERROR, workflow_requests.input_error(faults).message)
        if gates := run.state.get("gates"):
            fork = {"forkedFromRunId": run.context["forked_from"], "fromStep": run.state["step"]}
            return Ask({"kind": "step_approval", **gates[0], **fork, **host.interpreter.preview()})
        return host.outcome(host.interpreter.advance())

    def child_ended(self, uow: UnitOfWork, run: Run, child: Run) -> Outcome:
        host, failure = RunHost(uow, run), child.failure
        if failure and failure.node != child.step:
            failure = Failure(failure.type, f"In {child.label}, at step {failure.node}: {failure.message}", child.step)
        size = 0 if failure or child.item is None else len(jsontext.dumps(uow.payload(child.id, "output")))
        if not failure and child.item is None:
            host.output(child.position or 0)  # it is at hand now, and cached it spares the next step a query
        retry, has_started = child.context.get("retry", 0), child.started_at is not None
        ending = Ending(child.position or 0, child.item, retry, failure, size, has_started)
        return host.outcome(host.interpreter.attempt_ended(ending))

    def decided(self, uow: UnitOfWork, run: Run, decision: Decision) -> Outcome:
        if gates := run.state.get("gates"):
            run.state["gates"] = gates[1:]
            return Proceed() if decision.approved else cancelled(decision.denial("the fork"))
        host = RunHost(uow, run)
        return Proceed() if decision.approved else host.outcome(host.interpreter.denied(decision.denial("it")))


class RunHost:
    """The interpreter's `Host`: a workflow's run, as one transaction sees it."""

    def __init__(self, uow: UnitOfWork, run: Run) -> None:
        self._uow, self._run = uow, run
        self._pin, name = uow.pin(run), run.workflow or INLINE
        self.spec = self._pin.specs[name]
        self._evaluator = self._pin.evaluator(name)

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.spec, self._evaluator, cast(Progress, self._run.state), self)

    def outcome(self, move: Move) -> Outcome:
        match move:
            case Launch(attempts, recheck):
                return Spawn([self._request(each) for each in attempts], self._recheck(recheck) if recheck else None)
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

    # The methods of `Host`, which documents them.

    @property
    def now(self) -> float:
        return self._uow.now.timestamp()

    @property
    def children(self) -> int:
        return self._run.children

    @property
    def open_children(self) -> int:
        return self._run.open_children

    @property
    def max_fan_out(self) -> int:
        return budgets.max_fan_out(self._uow, self._run)

    @property
    def has_done_enough(self) -> bool:
        return self._uow.cost >= MAX_INLINE_COST

    def jitter(self) -> float:
        return self._uow.env.random.random()

    def input(self) -> Json:
        return self._payload("input")

    def input_of(self, position: int) -> Json:
        return self._uow.payload(ids.child_id(self._run.id, position), "input")

    def output(self, ref: OutputRef) -> Json:
        uow = self._uow
        if isinstance(ref, str):
            return self._payload("reused")[ref]
        if isinstance(ref, int):
            child_id = ids.child_id(self._run.id, ref)
            return uow.cached((child_id, "output"), lambda: uow.payload(child_id, "output"))
        return uow.cached((self._run.id, *ref), lambda: list(uow.outputs(self._run.id, *ref).values()))

    def once(self, key: int, compute: Callable[[], Json]) -> Json:
        return self._uow.cached((self._run.id, key), compute)

    def evaluate(self, key: Hashable, compute: Callable[[Meter], T], only_if_cheap: bool = False) -> T:
        # With the progress, the key stands for all that an expression can read.
        state = self._run.state
        key = self._run.id, key, state["visits"], jsontext.dumps([state["outputs"], state.get("error")])
        if key not in self._uow.computed:
            meter = Meter(only_cheap=True)
            try:
                return compute(meter)
            except NotCheap:
                if only_if_cheap:
                    raise
            finally:
                self._uow.cost += meter.spent
        self._uow.cost += MAX_INLINE_COST  # or a map would come back for its costly items one by one, from the first
        return self._uow.off_lock(key, lambda: compute(Meter()))

    def allowance(self) -> Allowance:
        return _allowance(budgets.tightest(self._uow, self._run))

    def spawns_left(self) -> Allowance:
        return _allowance(budgets.spawns_left(self._uow, self._run))

    def room_in_tenant(self) -> int:
        return budgets.room_in_tenant(self._uow).left

    def spend(self, spawns: int) -> None:
        budgets.spend(self._uow, self._run, spawns)

    def step_left(self, event: dict[str, Json]) -> None:
        self._uow.emit(self._run, "step", event)

    def _payload(self, name: PayloadName) -> Json:
        return self._uow.cached((self._run.id, name), lambda: self._uow.payload(self._run.id, name))

    def _recheck(self, at: float) -> Recheck:
        if at <= self.now:
            return Recheck(datetime.fromtimestamp(at, UTC))
        message = f"More items of step {self._run.state['step']!r} wait for room under the tenant's maxActiveRuns."
        return Recheck(datetime.fromtimestamp(at, UTC), WaitReason.TENANT_QUOTA.because(message))

    def _finish(self, output: Json) -> Outcome:
        schema = self._uow.payload(self._run.id, "output_schema") if self._run.step else None
        if error := checks.schema_error(checks.mismatches(self._uow, schema, output, ("output",))):
            return fail(FailureType.AGENT_ERROR, error)
        return Finish(output)

    def _request(self, attempt: Attempt) -> RunRequest:
        step = attempt.step
        if step.workflow_ref:
            request = workflow_requests.nested(self._pin, step.workflow_ref, attempt.input)
        else:
            request = for_agent(self._uow.catalog, step.agent_ref or "", attempt.input)
        context: RunContext = {**request.context, "registry": self.spec.registry_ref}
        if timeouts := [each for each in (step.timeout_seconds, context.get("timeout")) if each]:
            context["timeout"] = min(timeouts)
        if attempt.retry:
            context["retry"] = attempt.retry
        # A body's approval is asked of each item or iteration, on its own run.
        gated = step.gate and attempt.item is not None and not attempt.retry
        return replace(
            request,
            context=context,
            step=step.name,
            item=attempt.item,
            output_schema=step.output_schema,
            delay=attempt.delay,
            delayed_by=attempt.after and WaitReason.RETRY.because(f"The last attempt failed: {attempt.after.message}"),
            expires_at=datetime.fromtimestamp(attempt.deadline, UTC) if attempt.deadline else None,
            gate=_approval(step) | {"input": attempt.input} if gated else None,
        )


def _approval(step: Step) -> dict[str, Json]:
    assert step.gate
    return {"kind": "step_approval", "step": step.name, "by": step.gate.by}


def _allowance(limit: Limit) -> Allowance:
    type = FailureType.PLATFORM_ERROR if limit.code == "caller_not_allowed" else FailureType.BUDGET_EXCEEDED
    return Allowance(limit.left, Failure(type, limit.message))
