"""A retry of a hosted agent takes over the turns of the attempt before, so that no finished tool call is made again.

The turns are copied, since the earlier run may be in another stream, and be erased before this one ends.
"""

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

_REFUSED_FOR_NOW = ("budget_exceeded", "caller_not_allowed")
"""These say nothing about the call, and need not hold for a later attempt."""


def take_over(uow: UnitOfWork, run: Run) -> bool:
    """Copy the earlier attempt's turns into a run that has not begun, and tell whether there were any."""
    earlier = _earlier_attempt(uow, run)
    taken = turns.load(uow, earlier, only_latest=False) if earlier else []
    while taken and not any(map(_has_begun, taken[-1]["calls"])):
        taken.pop()
    if not (earlier and taken):
        return False
    results = _reopen(uow, earlier, taken[-1])
    for turn in taken:
        turns.add(uow, run, {**turn, "taken_over": True})
    finished = [call["result"] for turn in taken for call in turn["calls"] if "result" in call]
    run.state["result_bytes"] = sum(len(jsontext.dumps(each["content"])) for each in finished)
    ToolTurn.of(uow, run).settle(results)
    uow.emit(run, "carried_on", {"fromRunId": str(earlier.id), "toolCalls": len(finished) + len(results)})
    return True


def _earlier_attempt(uow: UnitOfWork, run: Run) -> Run | None:
    """Return the latest attempt that began, if it gave the same agent the same task."""
    attempt: Run | None = run
    while attempt and not attempt.state and "retry_of" in attempt.context:
        attempt = uow.peek(UUID(attempt.context["retry_of"]))
    if attempt is None or attempt is run or attempt.agent != run.agent:
        return None
    return attempt if uow.payload(attempt.id, "input") == uow.payload(run.id, "input") else None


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
