"""A retry of a hosted agent carries on from the attempt before, so that no finished tool call is made again.

The turns are copied, since the earlier run may be in another stream, and be erased before this one ends.
"""

from collections.abc import Iterator
from uuid import UUID

from ctxmesh import jsontext
from ctxmesh.engine import ids
from ctxmesh.engine.agents import delegation, turns
from ctxmesh.engine.agents.invocation import Turn
from ctxmesh.engine.agents.replies import Result, ToolCall
from ctxmesh.engine.agents.turns import ToolTurn
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json

_REFUSED_FOR_NOW = ("budget_exceeded", "caller_not_allowed")
"""These say nothing about the call, and need not hold for a later attempt."""


def carry_on(uow: UnitOfWork, run: Run) -> bool:
    """Copy the earlier attempt's turns into a run that has not begun, and tell whether there were any."""
    earlier = _earlier_attempt(uow, run)
    taken = turns.load(uow, earlier, only_latest=False) if earlier else []
    while taken and not any(map(_has_begun, taken[-1]["calls"])):
        taken.pop()
    if not (earlier and taken):
        return False
    # The admin tells a retry by this. It names the last attempt, not `earlier`, so that a later one skips none.
    run.context["retry_of"] = str(_previous_id(uow, run))
    results = _reopen(uow, earlier, taken[-1])
    for turn in taken:
        turns.add(uow, run, {**turn, "taken_over": True})
    finished = [call["result"] for turn in taken for call in turn["calls"] if "result" in call]
    run.state["result_bytes"] = sum(len(jsontext.dumps(each["content"])) for each in finished)
    ToolTurn.of(uow, run).settle(results)
    uow.emit(run, "carried_on", {"fromRunId": str(earlier.id), "toolCalls": len(finished) + len(results)})
    return True


def _earlier_attempt(uow: UnitOfWork, run: Run) -> Run | None:
    """Return the latest attempt that began, of those that gave the same agent the same task."""
    began = (each for each in _attempts_before(uow, run) if "turn" in each.state and each.agent == run.agent)
    return next((each for each in began if uow.payload(each.id, "input") == uow.payload(run.id, "input")), None)


def _attempts_before(uow: UnitOfWork, run: Run) -> Iterator[Run]:
    """Yield the earlier attempts at the run's work, latest first."""
    attempt = run
    while (earlier_id := _previous_id(uow, attempt)) and (earlier := uow.peek(earlier_id)):
        yield (attempt := earlier)


def _previous_id(uow: UnitOfWork, run: Run) -> UUID | None:
    """Return the id of the last attempt. That of a workflow's step may lie in an earlier attempt at the workflow."""
    found = run.context.get("retry_of")
    if not found and run.step and run.parent_id and (parent := uow.peek(run.parent_id)):
        candidates = (_last_attempts(uow, each).get(run.operation_id) for each in _attempts_before(uow, parent))
        found = next(filter(None, candidates), None)
    return UUID(found) if found else None


def _last_attempts(uow: UnitOfWork, ended: Run) -> Json:
    """Return the id of the last child that a workflow or a body had for each operation.

    A child that this transaction has made is missing, but has had no time to call a tool.
    """

    def load() -> Json:
        loaded = uow.env.store.load_runs([ids.child_id(ended.id, position) for position in range(ended.children)])
        children = sorted((each for each in loaded if each.parent_id == ended.id), key=lambda each: each.position or 0)
        return {each.operation_id: str(each.id) for each in children}

    key = "last attempts", ended.id
    return uow.cached(key, lambda: uow.off_lock(key, load))


def _has_begun(call: ToolCall) -> bool:
    return "key" in call or "child" in call or ("result" in call and not _is_refused_for_now(call))


def _is_refused_for_now(call: ToolCall) -> bool:
    return "child" not in call and "result" in call and call["result"].get("code") in _REFUSED_FOR_NOW


def _reopen(uow: UnitOfWork, earlier: Run, turn: Turn) -> dict[int, Result]:
    """Make the turn's unfinished calls ready to be made. Return the results of the delegations that had succeeded.

    A call that was in flight keeps its key, by which its server can tell that it is the same call.
    """
    results = {}
    for index, call in enumerate(turn["calls"]):
        if _is_refused_for_now(call):
            del call["result"]
        if "result" in call:
            continue
        call.pop("approved", None)  # a decision was about that run, whose owner may be someone else
        if "child" in call and (child := uow.peek(ids.child_id(earlier.id, call.pop("child")))):
            if child.status == Status.SUCCEEDED:
                results[index] = delegation.result(uow, child)
            else:
                call["retry_of"] = str(child.id)
    return results
