"""An agent's log of turns as users see it: a record for each reply of its model, and one for each tool call."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ctxmesh.engine import ids
from ctxmesh.engine.runs import timestamp
from ctxmesh.engine.store import TurnEntry
from ctxmesh.jsontext import Json

_MODEL_FIELDS = ("provider", "model", "text", "finishReason", "usage", "startedAt", "finishedAt")


class Record(NamedTuple):
    seq: int
    """The entry of the log at which its turn begins."""
    place: int
    """It is 0 for the model's reply, and counts the turn's calls from 1."""
    span_id: str
    data: Json


def records(entries: Iterable[TurnEntry]) -> Iterator[Record]:
    """Yield the records of a log, or of its part from some turn on. Only one turn is held at a time."""
    turn: list[TurnEntry] = []
    for entry in entries:
        if "call" in entry.data:
            turn.append(entry)
        elif "calls" in entry.data or "model_call" in entry.data:
            yield from _of_turn(turn)
            turn = [entry]
    yield from _of_turn(turn)


def _of_turn(entries: list[TurnEntry]) -> Iterator[Record]:
    if not entries:
        return
    run_id, seq, asked_at, turn = entries[0]
    calls = [dict(each) for each in turn.get("calls", ())]
    # What an earlier attempt did is on that attempt's record. Here it would look like a second call.
    is_own = "taken_over" not in turn
    shown = [index for index, call in enumerate(calls) if is_own or "result" not in call]
    for _, _, at, progress in entries[1:]:
        call = calls[progress["call"]]
        if "key" in progress or "child" in progress:
            call["started_at"] = timestamp(at)
        if "result" in progress:
            call["finished_at"] = timestamp(at)
        call.update(progress)
    if is_own and (model_call := turn.get("model_call")):
        asked = [{key: call[key] for key in ("id", "name", "arguments")} for call in calls]
        data = {
            "kind": "model",
            "runId": str(run_id),
            **{key: model_call[key] for key in _MODEL_FIELDS},
            "toolCalls": asked,
        }
        yield Record(seq, 0, ids.span_id(run_id, str(seq)), data)
    for index in shown:
        call, result = calls[index], calls[index].get("result")
        data = {
            "kind": "tool",
            "runId": str(run_id),
            "id": call["id"],
            "name": call["name"],
            "server": call.get("server"),
            "arguments": call["arguments"],
            "approved": call.get("approved"),
            "result": result and result["content"],
            "isError": bool(result and result["isError"]),
            "code": result and result.get("code"),
            "childRunId": str(ids.child_id(run_id, call["child"])) if "child" in call else None,
            "startedAt": call.get("started_at", timestamp(asked_at) if result or "key" in call else None),
            "finishedAt": call.get("finished_at", timestamp(asked_at) if result else None),
        }
        yield Record(seq, index + 1, ids.span_id(run_id, call.get("key", f"{seq}:{index}")), data)
