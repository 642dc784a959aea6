"""What a person can do to a run that has started. The API, the admin and the commands all come here."""

from uuid import UUID

from apps.accounts import audit
from apps.runs import visibility
from apps.runs.engine import locking, transitions
from apps.runs.engine.outcomes import Decision, cancelled
from apps.runs.models import ANY_EDITOR, Run
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller


def controllable(caller: Caller, run_id: UUID) -> Run:
    """A runner sees only their own runs, so whoever sees a run and may start one may control it."""
    run = visibility.run(caller, run_id)
    caller.require(run.namespace, "run")
    return run


def cancel(caller: Caller, run_id: UUID) -> Run:
    controllable(caller, run_id)
    with locking.tree_of(run_id) as tree:
        run = tree.get(run_id)
        if not run.is_final:
            transitions.apply(tree, run, cancelled(f"{caller.username} cancelled it."))
            audit.record(caller, "cancel", run.namespace, f"Run/{run.id}")
    return visibility.run(caller, run_id)


def decide(caller: Caller, run_id: UUID, approve: bool, action_id: str | None = None, reason: str = "") -> Run:
    """With `action_id`, the decision holds only for the question that the person was shown."""
    controllable(caller, run_id)
    with locking.tree_of(run_id) as tree:
        run = tree.get(run_id)
        if run.action is None:
            raise Refusal(409, "not_awaiting_action", f"The run waits for no decision: it is {run.status}.")
        if transitions.expire_overdue(tree, run):  # rolled back, and left to the sweeper
            raise Refusal(409, "not_awaiting_action", "The run waits for no decision: its time has run out.")
        if action_id not in (None, run.action["id"]):
            raise Refusal(409, "not_awaiting_action", "That has been decided, and the run now asks something else.")
        if run.approver == "editor" and (run.user_id == caller.user_id or not caller.can_edit(run.namespace)):
            raise Refusal(403, "forbidden", "This takes an editor who is not the run's owner.")
        if run.approver == ANY_EDITOR and not caller.can_edit(run.namespace):
            raise Refusal(403, "forbidden", "This takes an editor. With `by: owner` the run's owner could decide it.")
        detail = {"kind": run.action["kind"], **({"reason": reason} if reason else {})}
        audit.record(caller, "approve" if approve else "deny", run.namespace, f"Run/{run.id}", detail)
        transitions.decide(tree, run, Decision(approve, caller.username, reason))
    return visibility.run(caller, run_id)
