"""This module prepares the record of an agent's turns for the run's page."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from apps.agents import turns
from apps.runs.models import Event, Run
from ctxmesh import jsontext, limits
from ctxmesh.jsontext import Json

MAX_TURNS = 200
MAX_BYTES = 2 * limits.PAYLOAD_BYTES


@dataclass(frozen=True)
class Line:
    anchor: str
    """It stays the same as the page is refreshed, so that what a reader has opened stays open."""
    turn: Json
    status: str
    """The status of a run whose colour it gets."""
    verdict: str
    """It is empty if all went well."""
    took: timedelta | None


@dataclass(frozen=True)
class Transcript:
    lines: list[Line]
    has_more: bool
    carried_on: Json
    """For a retry that took over earlier turns, the data of the event that says so."""


def transcript(run: Run) -> Transcript | None:
    if "entries" not in run.state:
        return None
    lines: list[Line] = []
    size, has_more = 0, False
    for record in turns.read(run.id):
        if has_more := len(lines) == MAX_TURNS or size > MAX_BYTES:
            break
        turn = record.data
        size += len(jsontext.dumps(turn))
        lines.append(Line(f"turn-{run.span_id}-{record.seq}-{record.place}", turn, *_verdict(run, turn), _took(turn)))
    own = Event.objects.filter(stream_id=run.stream_id, run_id=run.id, seq__gte=run.ordinal)
    carried_on = own.filter(type="carried_on").first() if "retry_of" in run.context else None
    return Transcript(lines, has_more, carried_on and carried_on.data)


def _verdict(run: Run, turn: Json) -> tuple[str, str]:
    if turn["kind"] == "model":
        is_whole = turn["finishReason"] in ("stop", "tool_calls")
        return ("succeeded", "") if is_whole else ("failed", f"ended by {turn['finishReason']}")
    if turn["finishedAt"]:
        return ("failed", turn["code"]) if turn["isError"] else ("succeeded", "")
    if turn["startedAt"]:
        return ("expired", "no result") if run.is_final else ("running", "running")
    return "queued", "not made" if run.is_final else "not yet made"


def _took(turn: Json) -> timedelta | None:
    if not (turn["startedAt"] and turn["finishedAt"]):
        return None
    return datetime.fromisoformat(turn["finishedAt"]) - datetime.fromisoformat(turn["startedAt"])
