"""The run of a workflow, or of a body. The interpreter decides, and this turns its moves into the engine's outcomes."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime
from typing import assert_never
from uuid import UUID

from ctxmesh import jsontext
from ctxmesh.engine import checks, ids, workflow_requests
from ctxmesh.engine.agent_requests import for_agent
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
    Wait,
    cancelled,
    fail,
)
from ctxmesh.engine.runs import Run, RunContext
from ctxmesh.engine.transaction import Executor, UnitOfWork
from ctxmesh.engine.workflows import retries
from ctxmesh.engine.workflows.host import RunHost, failure_of
from ctxmesh.failures import FailureType, WaitReason
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.interpreter import beginning
from ctxmesh.workflow.moves import (
    Abort,
    AskApproval,
    AskInput,
    Attempt,
    Complete,
    Continue,
    Ending,
    Launch,
    Move,
    Sleep,
)


class StepContext(RunContext, total=False):
    is_branch: bool
    """The run is a branch of a parallel, so its `item` is only that branch's index."""


class WorkflowExecutor(Executor):
    def require_readable(self, uow: UnitOfWork, run: Run) -> None:
        uow.pin(run)

    def as_retry(self, uow: UnitOfWork, request: RunRequest, earlier_id: UUID) -> RunRequest:
        """Go on from where the earlier run stopped, unless the workflow has changed since."""
        if (earlier := uow.peek(earlier_id)) is None or earlier.workflow != request.workflow:
            return request
        request = replace(request, context={**request.context, "operation": earlier.operation_id})
        if not (request.pin and request.pin.id == earlier.pin_id):
            return request
        state, reused = uow.off_lock(("progress", earlier_id), lambda: retries.progress_of(uow.env, earlier))
        return replace(request, state=deepcopy(state), reused=reused)

    def advance(self, uow: UnitOfWork, run: Run) -> Outcome:
        host = RunHost(uow, run)
        if run.action and run.started_at:  # only its timeout advances a run that asks
            return outcome(host, host.interpreter.decision_timed_out())
        if _is_nested(run) and not run.state["visits"]:  # any other input was checked before its run was made
            faults = checks.mismatches(uow, host.spec.input_schema, host.input(), ("input",))
            if faults:
                return fail(FailureType.PLATFORM_ERROR, workflow_requests.input_error(faults).message)
        if gates := run.state.get("gates"):
            fork = {"forkedFromRunId": run.context["forked_from"], "fromStep": run.state["step"]}
            return Ask({"kind": "step_approval", **gates[0], **fork, **host.interpreter.preview()})
        return outcome(host, host.interpreter.advance())

    def child_ended(self, uow: UnitOfWork, run: Run, child: Run) -> Outcome:
        host, failure, position = RunHost(uow, run), failure_of(child), child.position or 0
        size = 0
        if child.item is not None:
            size = len(jsontext.dumps(failure.as_json() if failure else uow.payload(child.id, "output")))
        elif not failure:
            host.output(position)  # it is at hand now, and cached it spares the next step a query
        has_passed_gate = child.started_at is not None or "approved" in child.context
        ending = Ending(position, child.item, child.context.get("retry", 0), failure, size, has_passed_gate)
        if child.kind == "body":
            exports = {name: {"body": position, "at": ref} for name, ref in child.state["outputs"].items()}
            ending = replace(ending, exports=exports, is_fatal=child.state.get("is_fatal", False))
        return outcome(host, host.interpreter.attempt_ended(ending))

    def decided(self, uow: UnitOfWork, run: Run, decision: Decision) -> Outcome:
        if gates := run.state.get("gates"):
            run.state["gates"] = gates[1:]
            return Proceed() if decision.approved else cancelled(decision.denial("the fork"))
        host = RunHost(uow, run)
        if decision.approved:
            return outcome(host, host.interpreter.approved(decision.output))
        return outcome(host, host.interpreter.denied(decision.denial("it")))


def outcome(host: RunHost, move: Move) -> Outcome:
    match move:
        case Launch(attempts, recheck):
            return Spawn([_request(host, each) for each in attempts], _recheck(host, recheck) if recheck else None)
        case AskApproval(step):
            return Ask(_approval(step) | host.interpreter.preview(), step.gate.timeout_seconds if step.gate else None)
        case AskInput(step, input):
            assert step.ask
            question = {"kind": "input", "step": step.name, "by": step.ask.by, "prompt": step.ask.prompt}
            return Ask({**question, "input": input, "schema": step.output_schema}, step.timeout_seconds)
        case Sleep(until, message, signal):
            reason = WaitReason.SIGNAL if signal else WaitReason.TIMER
            return Wait(wake_at=_moment(until), waiting_for=reason.because(message), signal=signal)
        case Continue():
            return Proceed()
        case Complete(output):
            schema = host.uow.payload(host.run.id, "output_schema") if _is_nested(host.run) else None
            error = host.schema_error(schema, output)
            return fail(FailureType.AGENT_ERROR, error) if error else Finish(output)
        case Abort(failure, is_fatal):
            if is_fatal and host.run.kind == "body":
                host.run.state["is_fatal"] = True
            return Fail(failure)
        case _:
            assert_never(move)


def _is_nested(run: Run) -> bool:
    return run.kind == "workflow" and run.step is not None


def _moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _recheck(host: RunHost, at: float) -> Recheck:
    if at <= host.now:
        return Recheck(datetime.fromtimestamp(at, UTC))
    message = f"More items of step {host.step.name!r} wait for room under the tenant's maxActiveRuns."
    return Recheck(datetime.fromtimestamp(at, UTC), WaitReason.TENANT_QUOTA.because(message))


def _request(host: RunHost, attempt: Attempt) -> RunRequest:
    run, owner, old = host.run, host.run.state["step"], attempt.carried_over
    visit = run.state.get("revisits", {}).get(owner, 0)
    context = StepContext(operation=ids.operation_id(run.operation_id, owner, visit, attempt.identity or attempt.item))
    if host.step.parallel:
        context["is_branch"] = True
    if attempt.after:
        context["retry_of"] = str(last_id := ids.child_id(run.id, attempt.after.position))
        context["operation"] = host.uow.get(last_id).operation_id
        if attempt.step.workflow_ref:  # a retry is the only attempt of its `Launch`, so its position is the next
            workflow_requests.context_of(host.uow.get(last_id))["retried_as"] = str(ids.child_id(run.id, run.children))
    elif old:
        context["retry_of"] = old["run"]
    request = (_body_request if attempt.is_body else _call_request)(host, attempt, context)
    if old and old["kind"] == request.kind and "state" in old:
        return replace(request, state=deepcopy(old["state"]), reused=old["reused"])  # `old` is in a shared cache
    return request


def _body_request(host: RunHost, attempt: Attempt, context: RunContext) -> RunRequest:
    return RunRequest(
        "body",
        host.run.executor,
        attempt.input,
        {**context, "body_of": host.run.workflow_name or ""},
        pin=host.pin,
        spec_hash=host.run.spec_hash,
        step=attempt.step.name,
        item=attempt.item,
        state=dict(beginning(attempt.step.name)),
        expires_at=_moment(attempt.deadline),
    )


def _call_request(host: RunHost, attempt: Attempt, context: RunContext) -> RunRequest:
    step, failure = attempt.step, attempt.after.failure if attempt.after else None
    if step.workflow_ref:
        request = workflow_requests.nested(host.pin, step.workflow_ref, attempt.input)
    else:
        request = for_agent(host.uow.catalog, step.agent_ref or "", attempt.input)
    context = {**request.context, **context, "registry": host.spec.registry_ref}
    if timeouts := [each for each in (step.timeout_seconds, context.get("timeout")) if each]:
        context["timeout"] = min(timeouts)
    if attempt.retry:
        context["retry"] = attempt.retry
    # A plain body's approval is asked of each item or iteration, on its own run.
    gate = step.gate if attempt.item is not None and not attempt.retry else None
    return replace(
        request,
        context=context,
        step=step.name,
        item=attempt.item,
        expires_at=_moment(attempt.deadline),
        output_schema=step.output_schema,
        delay=attempt.delay,
        delayed_by=failure and WaitReason.RETRY.because(f"The last attempt failed: {failure.message}"),
        gate=gate and _approval(step) | {"input": attempt.input},
        gate_timeout=gate.timeout_seconds if gate else None,
    )


def _approval(step: Step) -> dict[str, Json]:
    assert step.gate
    return {"kind": "step_approval", "step": step.name, "by": step.gate.by}
