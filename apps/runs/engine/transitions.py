"""Every change of a run's status. Callers hold the tree's lock; `Tree.flush` saves each change with its event."""

import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, TypeVar, assert_never

from django.conf import settings
from django.db import DatabaseError, InterfaceError

from apps.core import logs
from apps.runs.brief import Brief, Principal
from apps.runs.engine import births, budgets, concurrency, executors
from apps.runs.engine.outcomes import (
    Ask,
    Call,
    Decision,
    Draft,
    Fail,
    Finish,
    HandOff,
    Outcome,
    Proceed,
    Spawn,
    Wait,
    cancelled,
    expired,
    fail,
)
from apps.runs.engine.store import StaleWrite
from apps.runs.engine.tree import Claim, Tree
from apps.runs.models import ANY_EDITOR, Run
from apps.runs.queue.tickets import Ticket
from ctxmesh.failures import AT_REST, Failure, FailureType, Status, WaitReason
from ctxmesh.jsontext import Json

logger = logging.getLogger(__name__)
T = TypeVar("T")

RESUME_GRACE = timedelta(seconds=1)
"""How long a `resume` may be under way before the sweeper sends another."""


def apply(tree: Tree, run: Run, outcome: Outcome) -> None:
    match outcome:
        case Finish(output):
            tree.write(run, "output", output)
            _end(tree, run, Status.SUCCEEDED)
        case Fail(failure, status):
            _end(tree, run, status, failure)
        case Spawn(drafts, recheck):
            _move(tree, run, Status.WAITING)
            if recheck:
                run.due_at, run.waiting_for = recheck.at, recheck.waiting_for
            budgets.spend(tree, run, len(drafts))
            for draft in drafts:
                launch(tree, births.child(tree, run, draft), draft)
        case Wait(until):
            _move(tree, run, Status.WAITING, until)
        case Proceed():
            _cancel_children(tree, run)
            _move(tree, run, Status.WAITING)
            tree.agenda.append(run)
        case Ask(action):
            _ask(tree, run, action)
        case Call(delay, until, waiting_for):
            if delay or not tree.shift.slot:
                enqueue(tree, run, delay, until, waiting_for)
            else:
                _claim(tree, run)
        case HandOff(draft):
            _hand_off(tree, run, draft)
        case _:
            assert_never(outcome)


def launch(tree: Tree, run: Run, draft: Draft) -> None:
    """Set a new run going."""
    if draft.gate:
        _ask(tree, run, draft.gate)
    else:
        release(tree, run, draft.delay, draft.delayed_by)


def hold(tree: Tree, run: Run, waiting_for: Json = None) -> None:
    """Keep a run queued where no worker takes it, until it is released."""
    _move(tree, run, Status.QUEUED)
    run.waiting_for = waiting_for


def release(tree: Tree, run: Run, delay: float = 0, waiting_for: Json = None) -> None:
    """Let a run start. Its timeout counts from here."""
    if "timeout" in run.brief:
        timeout_ends = tree.now + timedelta(seconds=delay + run.brief["timeout"])
        run.expires_at = min(timeout_ends, run.expires_at or timeout_ends)
    if delay:
        enqueue(tree, run, delay, waiting_for=waiting_for)
    else:
        tree.agenda.append(run)


def enqueue(tree: Tree, run: Run, delay: float = 0, until: datetime | None = None, waiting_for: Json = None) -> None:
    _move(tree, run, Status.QUEUED, until)
    run.due_at, run.waiting_for = tree.now + timedelta(seconds=delay), waiting_for
    if not delay:  # a timer is only this row: the sweeper sends its message when it is due
        tree.mail.tickets.append(Ticket.of(run))


def advance(tree: Tree, run: Run) -> None:
    if expire_overdue(tree, run):
        return
    outcome = _consult(run, lambda executor: executor.advance(tree, run))
    if not run.started_at and not isinstance(outcome, Call):
        _start(tree, run)
    apply(tree, run, outcome)


def expire_overdue(tree: Tree, run: Run) -> bool:
    """Expire the highest of the run and its ancestors whose time is up, if any is. Nothing may start below it."""
    for each in (*map(tree.get, run.lineage), run):
        if each.deadline and each.deadline <= tree.now:
            apply(tree, each, expired(_what_ran_out(each)))
            return True
    return False


def record(tree: Tree, run: Run, answer: Any) -> None:
    """Take the answer to the run's call."""
    run.lost_leases = 0
    outcome = _consult(run, lambda executor: executor.answered(tree, run, answer))
    apply(tree, run, outcome)


def decide(tree: Tree, run: Run, decision: Decision) -> None:
    asked = {key: run.action[key] for key in ("kind", "id", "step", "tool") if key in run.action}
    answer = {"decision": "approve" if decision.approved else "deny", "by": decision.username}
    reason = {"reason": decision.reason} if decision.reason else {}
    tree.emit(run, "approval", {**asked, "approver": run.action.get("by", "owner"), **answer, **reason})
    if run.started_at:
        apply(tree, run, _consult(run, lambda executor: executor.decided(tree, run, decision)))
    elif decision.approved:
        release(tree, run)
    else:
        apply(tree, run, cancelled(decision.denial("it")))


def settle(tree: Tree) -> None:
    """Move on each run that has become ready while the shift allows, and leave the rest to the broker."""
    while tree.agenda:
        run = tree.agenda.popleft()
        if run.is_final:
            continue
        if tree.shift.moves:
            tree.shift.moves -= 1
            advance(tree, run)
        elif run.status != Status.WAITING:
            enqueue(tree, run)
        else:
            run.due_at = tree.now + RESUME_GRACE
            if run.id == tree.shift.callback and not tree.mail.aborts:
                tree.shift.needs_callback = True
            else:
                tree.mail.resumes.append(run.id)


def _claim(tree: Tree, run: Run) -> None:
    # One try per transaction: taking the locks of two agents could deadlock.
    worker_id, tree.shift.slot = tree.shift.slot, None
    if concurrency.must_wait(tree, run):
        message = f"{run.agent} is at its maxConcurrency of {concurrency.cap(tree.catalog, run.agent):,}."
        hold(tree, run, WaitReason.MAX_CONCURRENCY.because(message))
        return
    work = _consult(run, lambda executor: executor.begin(tree, run))
    if not callable(work):
        apply(tree, run, work)
        return
    _start(tree, run)
    run.worker_id = worker_id
    run.attempt += 1
    tree.shift.claim = Claim(run.id, run.attempt, work)


def _start(tree: Tree, run: Run) -> None:
    run.started_at = run.started_at or tree.now
    _move(tree, run, Status.RUNNING)


def _ask(tree: Tree, run: Run, action: dict[str, Any]) -> None:
    if run.action:  # a second question is announced as the first was
        _move(tree, run, Status.WAITING)
    _move(tree, run, Status.REQUIRES_ACTION, tree.now + timedelta(seconds=settings.APPROVAL_SECONDS))
    run.approver = action["by"] or ANY_EDITOR
    run.action = {**action, "id": str(tree.last_seq), "expiresAt": run.deadline and run.deadline.isoformat()}


def _hand_off(tree: Tree, run: Run, draft: Draft) -> None:
    user = run.brief.get("owner") or Principal(user_id=run.user_id, username=run.username, scopes=run.brief["scopes"])
    origin = births.Origin(
        user["user_id"],
        user["username"],
        Brief(scopes=user["scopes"]),
        conversation_id=run.conversation_id,
        handoff_from_id=run.id,
    )
    successor = births.root(tree, draft, origin)
    successor.delegations = run.delegations
    run.handoff_to_id = successor.id
    tree.emit(run, "transfer", {"from": run.agent, "to": successor.agent, "toRunId": str(successor.id)})
    hold(tree, successor)
    _end(tree, run, Status.SUCCEEDED)
    release(tree, successor)


def _end(tree: Tree, run: Run, status: Status, failure: Failure | None = None) -> None:
    _finalize(tree, run, status, failure)
    if run.parent_id:
        parent = tree.get(run.parent_id)
        apply(tree, parent, _consult(parent, lambda executor: executor.child_ended(tree, parent, run)))


def _finalize(tree: Tree, run: Run, status: Status, failure: Failure | None) -> None:
    _cancel_children(tree, run)
    if run.worker_id and status in (Status.CANCELLED, Status.EXPIRED):
        tree.mail.aborts.append(run.id)
    run.error = failure and replace(failure, node=failure.node or run.step).as_json()
    run.finished_at, run.expires_at, run.span_pending = tree.now, None, settings.TRACING
    _move(tree, run, status)
    if run.parent_id:
        tree.get(run.parent_id).open_children -= 1
    _consult(run, lambda executor: executor.ended(tree, run))


def _cancel_children(tree: Tree, run: Run) -> None:
    for child in tree.open_children(run):
        _finalize(tree, child, Status.CANCELLED, Failure(FailureType.CANCELLED, "Its parent no longer needs it."))


def _move(tree: Tree, run: Run, status: Status, until: datetime | None = None) -> None:
    """Whatever the run was waiting for or holding ends here."""
    assert not run.is_final, "a final status never changes"
    if run.worker_id:
        concurrency.vacate(tree, run)
    run.worker_id = run.due_at = run.action = run.approver = run.waiting_for = None
    run.deadline = min(filter(None, (until, run.expires_at)), default=None)
    if run.status != status:
        run.status = status
        tree.emit(run, "status", {"status": status, "error": run.error} if run.error else {"status": status})
        run.ordinal = run.ordinal or tree.last_seq
        if status in AT_REST:
            tree.mail.resting.append(run.id)
            tree.mail.urgent |= run.parent_id is None


def _what_ran_out(run: Run) -> str:
    if run.deadline == run.expires_at:
        message = "It did not finish within its timeout"
        message += f" of {run.brief['timeout']:g} s." if "timeout" in run.brief else "."
    elif run.action:
        message = "Nobody decided on its approval in time."
    else:
        message = f"{run.label} did not answer within its timeoutSeconds."
    cause = run.state.get("cause") or (run.waiting_for and run.waiting_for["message"])
    return f"{message} {cause}" if cause else message


def _consult(run: Run, question: Callable[[executors.Executor], T]) -> T | Fail:
    """A defect in an executor fails its run. Rolling back would only meet it again, for ever."""
    try:
        return question(executors.of(run))
    except (DatabaseError, InterfaceError, StaleWrite):
        raise
    except Exception:
        with logs.about(run):
            logger.exception("The executor of run %s failed", run.id)
        return fail(FailureType.PLATFORM_ERROR, "The platform failed while it ran this. Its log has the cause.")
