"""Every change of a run's status. Each is made under the stream's lock, and is saved together with its event."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar, assert_never

from ctxmesh.engine import budgets, ids
from ctxmesh.engine.effects import Claim, ExecuteMessage, ResumeMessage, Work
from ctxmesh.engine.outcomes import (
    Ask,
    Decision,
    Fail,
    Finish,
    HandOff,
    Invoke,
    Origin,
    Outcome,
    Proceed,
    RunRequest,
    Spawn,
    Wait,
    cancelled,
    expired,
    fail,
)
from ctxmesh.engine.runs import ANY_EDITOR, Run, homed, labelled
from ctxmesh.engine.store import StaleWrite
from ctxmesh.engine.transaction import MAX_INLINE_COST, Executor, Interrupt, UnitOfWork
from ctxmesh.engine.usage import Usage
from ctxmesh.failures import AT_REST, FINAL, Failure, FailureType, Status, WaitReason
from ctxmesh.jsontext import Json

logger = logging.getLogger(__name__)
T = TypeVar("T")

UNNEEDED = "Its parent no longer needs it."
TIMED_OUT = "It did not finish within its timeout"
"""Replay tells by these two whether the workflow itself ended a run, so stored errors must go on matching them."""

MAX_LOST_LEASES = 5
CALLBACK_GRACE = timedelta(seconds=5)
"""How long a `resume` may be under way before the sweeper takes it for lost."""
_INHERITED = frozenset({"scopes", "path", "labels", "trace_flags"})


def apply(uow: UnitOfWork, run: Run, outcome: Outcome) -> None:
    match outcome:
        case Finish(output):
            run.payloads["output"] = output
            _end(uow, run, Status.SUCCEEDED)
        case Fail(failure, status):
            _end(uow, run, status, failure)
        case Spawn():
            _spawn(uow, run, outcome)
        case Wait(until, wake_at, waiting_for, signal):
            _move(uow, run, Status.WAITING, until)
            run.due_at, run.waiting_for, run.awaited_signal = wake_at, waiting_for, signal
        case Proceed():
            _cancel_children(uow, run)
            _move(uow, run, Status.WAITING)
            uow.ready.append(run)
        case Ask(action, timeout):
            _ask(uow, run, action, timeout)
        case Invoke(delay, until, waiting_for):
            if delay or not uow.budget.worker_id:
                _enqueue(uow, run, delay, until, waiting_for)
            else:
                _claim(uow, run)
        case HandOff():
            _hand_off(uow, run, outcome)
        case _:
            assert_never(outcome)


def settle(uow: UnitOfWork) -> None:
    """Advance each run that has become ready while the inline budget lasts, and leave the rest to the broker."""
    budget = uow.budget
    while uow.ready:
        run = uow.ready.popleft()
        if run.is_final:
            continue
        if budget.advances and uow.cost < MAX_INLINE_COST:
            budget.advances -= 1
            _advance(uow, run)
        elif run.status != Status.WAITING:
            _enqueue(uow, run)
        else:
            run.due_at, message = uow.now + CALLBACK_GRACE, ResumeMessage(run.namespace, str(run.id))
            uow.called_back.add(run.id)
            # A chord waits for all its members, and one whose call is being aborted is not worth waiting for.
            if budget.can_call_back and not (budget.callback or uow.effects.aborts):
                budget.callback = message
            else:
                uow.effects.resumes.append(message)


# What happens to a run from outside


def execute(uow: UnitOfWork, run: Run, message: ExecuteMessage) -> None:
    if ExecuteMessage.of(run) == message:  # otherwise it is a duplicate, or the run has been cancelled
        _advance(uow, run)


def resume(uow: UnitOfWork, run: Run) -> None:
    if run.status == Status.WAITING and run.due_at:
        _advance(uow, run)


def take_answer(uow: UnitOfWork, run: Run, claim: Claim, answer: Any) -> None:
    """Take a worker's answer or, if its claim has become void meanwhile, only what it paid for that answer."""
    record(uow, run, answer, claim.attempt)
    charge(uow, run, claim.attempt, claim.work.usage)


def record(uow: UnitOfWork, run: Run, answer: Any, attempt: int | None = None) -> None:
    """Take the answer to the run's call. A worker gives the attempt that it claimed: a void claim changes nothing."""
    if attempt is None or (run.status == Status.RUNNING and run.attempt == attempt):
        run.lost_leases = 0
        _account_for(run, run.attempt)
        apply(uow, run, _consult(uow, run, lambda executor: executor.answered(uow, run, answer)))


def charge(uow: UnitOfWork, run: Run, attempt: int, used: Usage) -> None:
    """Count what a call used that has no recorded answer, since that is billed all the same. Its run may have ended."""
    if _account_for(run, attempt):  # only once, though a commit whose outcome is unknown is made again
        budgets.add_usage(uow, run, used)


def requeue(uow: UnitOfWork, run: Run, attempt: int, worker_lost: bool) -> None:
    """Take a call back from its worker. The next claim raises the attempt, which leaves that one nothing to record.

    A worker with a slot free claims it at once, but only the first time. After that it goes through the broker, which
    scatters calls over the fleet, so that one that kills its worker does not take the same others with it each time.
    """
    if run.attempt != attempt or not run.worker_id:
        return
    run.lost_leases += worker_lost
    uow.emit(run, "redelivery", {"reason": "worker_lost" if worker_lost else "worker_stopped"})
    if uow.budget.worker_id and run.lost_leases == 1:
        _move(uow, run, Status.QUEUED)
        _advance(uow, run)
    elif run.lost_leases < MAX_LOST_LEASES:
        _enqueue(uow, run)
    else:
        message = f"{MAX_LOST_LEASES} workers in a row were lost while they made this call."
        apply(uow, run, fail(FailureType.PLATFORM_ERROR, message))


def decide(uow: UnitOfWork, run: Run, decision: Decision) -> None:
    asked = {key: run.action[key] for key in ("kind", "id", "step", "tool") if key in run.action}
    answer = {"decision": "approve" if decision.approved else "deny", "by": decision.username}
    reason = {"reason": decision.reason} if decision.reason else {}
    uow.emit(run, "approval", {**asked, "approver": run.action["by"], **answer, **reason})
    if run.started_at:
        apply(uow, run, _consult(uow, run, lambda executor: executor.decided(uow, run, decision)))
    elif decision.approved:
        run.context["approved"] = True
        release(uow, run)
    else:
        apply(uow, run, cancelled(decision.denial("it")))


def overdue(uow: UnitOfWork, run: Run) -> Run | None:
    """Return the highest of the run and its ancestors whose time is up, if any is. Nothing may start below it."""
    lineage = (*map(uow.get, run.lineage), run)
    return next((each for each in lineage if each.deadline and each.deadline <= uow.now), None)


def expire(uow: UnitOfWork, run: Run) -> None:
    if late := overdue(uow, run):
        step = late.state["step"] if late.kind == "body" else None
        apply(uow, late, expired(_what_ran_out(late), step))


# New runs


def create_root(uow: UnitOfWork, request: RunRequest, origin: Origin) -> Run:
    """Add a root to the stream, for the caller to launch or hold."""
    run_id = ids.new_id(uow.now, uow.env.random)
    continued = origin.handoff_from_id or origin.sender_id
    labels = labelled(uow.get(continued).context.get("labels") if continued else None)
    home = homed(uow.catalog, request.agent)
    run = _create(
        uow,
        request,
        id=run_id,
        root_id=run_id,
        context={**labels, **home, **origin.context, **request.context},
        user_id=origin.user_id,
        username=origin.username,
        trace_id=origin.trace_id or uow.env.random.randbytes(16).hex(),
        conversation_id=origin.conversation_id,
        handoff_from_id=origin.handoff_from_id,
        sender_id=origin.sender_id,
    )
    uow.env.sample_trace(run)
    return run


def launch(uow: UnitOfWork, run: Run, request: RunRequest) -> None:
    """Set a new run going, or have it wait for its approval."""
    if request.gate:
        _ask(uow, run, request.gate, request.gate_timeout)
    else:
        release(uow, run, request.delay, request.delayed_by)


def hold(uow: UnitOfWork, run: Run, waiting_for: Json = None) -> None:
    """Keep a run queued where no worker takes it, until it is released or unparked."""
    _move(uow, run, Status.QUEUED)
    run.waiting_for = waiting_for


def release(uow: UnitOfWork, run: Run, delay: float = 0, waiting_for: Json = None) -> None:
    """Let a run start. Its timeout counts from here."""
    if "timeout" in run.context:
        timeout_ends = uow.now + timedelta(seconds=delay + run.context["timeout"])
        run.expires_at = min(timeout_ends, run.expires_at or timeout_ends)
    if delay:
        _enqueue(uow, run, delay, waiting_for=waiting_for)
    else:
        uow.ready.append(run)


def _spawn(uow: UnitOfWork, run: Run, spawn: Spawn) -> None:
    _move(uow, run, Status.WAITING)
    if spawn.recheck:
        run.due_at, run.waiting_for = spawn.recheck.at, spawn.recheck.waiting_for
        if run.due_at <= uow.now:
            uow.effects.executes.append(ExecuteMessage.of(run))
    if len(spawn.children) > 1:  # they all travel in one chord, so that its counter is their join
        uow.budget.worker_id = None
    budgets.spend(uow, run, sum(child.kind != "body" for child in spawn.children))
    for request in spawn.children:
        launch(uow, _create_child(uow, run, request), request)


def _hand_off(uow: UnitOfWork, run: Run, hand_off: HandOff) -> None:
    successor = create_root(uow, hand_off.successor, hand_off.origin)
    successor.delegations = run.delegations
    run.handoff_to_id = successor.id
    uow.emit(run, "transfer", {"from": run.agent, "to": successor.agent, "toRunId": str(successor.id)})
    hold(uow, successor)
    _end(uow, run, Status.SUCCEEDED)
    release(uow, successor)


def _create_child(uow: UnitOfWork, parent: Run, request: RunRequest) -> Run:
    position = parent.children
    parent.children += 1
    parent.open_children += 1
    inherited = {key: value for key, value in parent.context.items() if key in _INHERITED}
    if bodies := parent.context.get("bodies", 0) + (request.kind == "body"):
        inherited["bodies"] = bodies
    return _create(
        uow,
        request,
        id=ids.child_id(parent.id, position),
        root_id=parent.root_id,
        parent_id=parent.id,
        position=position,
        lineage=[*parent.lineage, parent.id],
        context={**inherited, **request.context},
        user_id=parent.user_id,
        username=parent.username,
        trace_id=parent.trace_id,
        conversation_id=parent.conversation_id,
    )


def _create(uow: UnitOfWork, request: RunRequest, **fields: Any) -> Run:
    run = Run(
        namespace=uow.stream.namespace,
        stream_id=uow.stream.id,
        created_at=uow.now,
        kind=request.kind,
        executor=request.executor,
        agent=request.agent,
        workflow=request.workflow,
        spec_hash=request.spec_hash,
        step=request.step,
        item=request.item,
        expires_at=request.expires_at,
        state=dict(request.state),
        payloads={"input": request.input, "output_schema": request.output_schema, "reused": request.reused},
        **fields,
    )
    if "operation" not in run.context:
        run.context["operation"] = str(ids.new_id(uow.now, uow.env.random))
    uow.add(run)
    if request.pin:
        uow.keep_pin(run, request.pin)
    return run


# From one status to the next


def _advance(uow: UnitOfWork, run: Run) -> None:
    if overdue(uow, run):
        expire(uow, run)
        return
    outcome = _consult(uow, run, lambda executor: executor.advance(uow, run))
    if not run.started_at and not isinstance(outcome, Invoke):
        _start(uow, run)
    apply(uow, run, outcome)


def _enqueue(
    uow: UnitOfWork, run: Run, delay: float = 0, until: datetime | None = None, waiting_for: Json = None
) -> None:
    _move(uow, run, Status.QUEUED, until)
    run.due_at, run.waiting_for = uow.now + timedelta(seconds=delay), waiting_for
    if run.due_at <= uow.now:  # otherwise its timer sends the message
        uow.effects.executes.append(ExecuteMessage.of(run))


def _claim(uow: UnitOfWork, run: Run) -> None:
    worker_id, uow.budget.worker_id = uow.budget.worker_id, None
    for each in (*map(uow.get, run.lineage), run):  # before the call is paid for, not when it is to be recorded
        _executor(uow, each).require_readable(uow, each)
    if budgets.must_park(uow, run):
        message = f"{run.agent} is at its maxConcurrency of {budgets.max_concurrency(uow.catalog, run.agent):,}."
        hold(uow, run, WaitReason.MAX_CONCURRENCY.because(message))
        return
    work = _consult(uow, run, lambda executor: executor.begin(uow, run))
    if not isinstance(work, Work):
        apply(uow, run, work)
        return
    _start(uow, run)
    run.worker_id = worker_id
    run.attempt += 1
    run.context["uncounted"] = [*run.context.get("uncounted", ()), run.attempt]
    uow.budget.claim = Claim(run.id, run.attempt, work)


def _account_for(run: Run, attempt: int) -> bool:
    """Note that the usage of an attempt is being counted, and return False if it has been already."""
    uncounted = run.context.pop("uncounted", [])
    if others := [each for each in uncounted if each != attempt]:
        run.context["uncounted"] = others
    return attempt in uncounted


def _start(uow: UnitOfWork, run: Run) -> None:
    run.started_at = run.started_at or uow.now
    _move(uow, run, Status.RUNNING)


def _ask(uow: UnitOfWork, run: Run, action: dict[str, Json], timeout: float | None) -> None:
    """Wait for a person. A run that has started outlives `timeout`: its executor decides what follows."""
    if run.action:  # a second question is announced as the first was
        _move(uow, run, Status.WAITING)
    until = uow.now + timedelta(seconds=timeout or uow.env.approval_seconds)
    if timeout and run.started_at:
        _move(uow, run, Status.REQUIRES_ACTION)
        run.due_at = until
    else:
        _move(uow, run, Status.REQUIRES_ACTION, until)
    run.approver = action["by"] or ANY_EDITOR
    stamp = {"id": str(uow.stream.last_seq), "expiresAt": min(until, run.deadline or until).isoformat()}
    run.action = {"kind": action["kind"], **action, **stamp}  # the kind comes first, so SQL can find it in the text


def _end(uow: UnitOfWork, run: Run, status: Status, failure: Failure | None = None) -> None:
    """End a run, and tell its parent's executor. If that was all the parent waited for, the parent becomes ready."""
    _finalize(uow, run, status, failure)
    if run.parent_id:
        parent = uow.get(run.parent_id)
        apply(uow, parent, _consult(uow, parent, lambda executor: executor.child_ended(uow, parent, run)))


def _finalize(uow: UnitOfWork, run: Run, status: Status, failure: Failure | None) -> None:
    _cancel_children(uow, run)
    if run.worker_id and status in (Status.CANCELLED, Status.EXPIRED):
        uow.effects.aborts.append(run.id)
    run.error = failure and replace(failure, node=failure.node or run.step).as_json()
    run.finished_at, run.expires_at, run.span_pending = uow.now, None, uow.env.exports_spans
    _move(uow, run, status)
    if run.parent_id:
        uow.get(run.parent_id).open_children -= 1
    _consult(uow, run, lambda executor: executor.ended(uow, run))


def _cancel_children(uow: UnitOfWork, run: Run) -> None:
    for child in uow.open_children(run):
        _finalize(uow, child, Status.CANCELLED, Failure(FailureType.CANCELLED, UNNEEDED))


def _move(uow: UnitOfWork, run: Run, status: Status, until: datetime | None = None) -> None:
    """Give the run a status. Whatever it was waiting for or holding ends here."""
    assert not run.is_final, "a final status never changes"
    gives_up_its_turn = run.status == Status.QUEUED and run.due_at and status in FINAL
    if run.agent and (run.worker_id or gives_up_its_turn):
        budgets.unpark(uow, run.agent)
    run.worker_id = run.due_at = run.action = run.approver = run.waiting_for = run.awaited_signal = None
    uow.called_back.discard(run.id)
    run.deadline = min(filter(None, (until, run.expires_at)), default=None)
    if run.status != status:
        run.status = status
        uow.emit(run, "status", {"status": status, "error": run.error} if run.error else {"status": status})
        if status in AT_REST:
            uow.effects.resting.append(run)


def _what_ran_out(run: Run) -> str:
    if run.deadline == run.expires_at:
        message = TIMED_OUT
        message += f" of {run.context['timeout']:,.10g} s." if "timeout" in run.context else "."
    elif run.action:
        message = f"Nobody {'answered' if run.action['kind'] == 'input' else 'decided on its approval'} in time."
    else:
        message = f"{run.label} did not answer within its timeoutSeconds."
    return f"{message} {run.waiting_for['message']}" if run.waiting_for else message


def _executor(uow: UnitOfWork, run: Run) -> Executor:
    return uow.env.executors[run.executor]


def _consult(uow: UnitOfWork, run: Run, question: Callable[[Executor], T]) -> T | Fail:
    """Ask the run's executor. A defect in it fails the run, since rolling back would only meet it again, for ever."""
    try:
        return question(_executor(uow, run))
    except Exception as error:
        if isinstance(error, (Interrupt, StaleWrite, *uow.env.store.errors)):
            raise
        logger.exception("The executor of run %s failed", run.id, extra={"run": run})
        return fail(FailureType.PLATFORM_ERROR, "The platform failed while it ran this. Its log has the cause.")
