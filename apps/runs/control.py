"""What a person can do to a run that has started. The API, the admin and the commands all come here."""

from uuid import UUID

from apps.registry import audit
from apps.registry.roles import Caller
from apps.runs import visibility
from apps.runs.engine import locking, transitions
from apps.runs.engine.outcomes import cancelled
from apps.runs.models import Run
from ctxmesh.errors import Refusal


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


def decide(caller: Caller, run_id: UUID, approve: bool, action_id: str | None = None) -> Run:
    """With `action_id`, the decision holds only for the question that the person was shown."""
    controllable(caller, run_id)
    with locking.tree_of(run_id) as tree:
        run = tree.get(run_id)
        if run.action is None or (run.deadline and run.deadline <= tree.now):
            raise Refusal(409, "not_awaiting_action", f"The run waits for no decision: it is {run.status}.")
        if action_id not in (None, run.action["id"]):
            raise Refusal(409, "not_awaiting_action", "That has been decided, and the run now asks something else.")
        if run.approver == "editor" and (run.user_id == caller.user_id or not caller.can_edit(run.namespace)):
            raise Refusal(403, "forbidden", "This takes an editor who is not the run's owner.")
        action = "approve" if approve else "deny"
        audit.record(caller, action, run.namespace, f"Run/{run.id}", {"kind": run.action["kind"]})
        transitions.decide(tree, run, approve, caller.username)
    return visibility.run(caller, run_id)
