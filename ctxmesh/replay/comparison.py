"""This module finds where a replayed run first differs from the recorded one: in its path, an input or its output."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ctxmesh import differences
from ctxmesh.differences import Absent
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.replay.player import Player
from ctxmesh.replay.traces import TOP, Mark, Place, Trace

MAX_VALUE_SHOWN = 120
_INDEX = re.compile(r"\[\d+\]")


class Finding(NamedTuple):
    summary: str
    """It has nothing that is particular to one run, so that runs can be grouped by it."""
    detail: str = ""
    step: str | None = None


class Comparison:
    """It reads a player's trace as that grows."""

    def __init__(self, player: Player) -> None:
        self.first: Finding | None = None
        self.assumed: dict[str, None] = {}
        """The steps whose recorded answer was given to another input, or for another agent."""
        self._player, self._read = player, 0

    def has_parted(self) -> bool:
        marks = self._player.trace.marks
        for mark in marks[self._read :]:
            if mark.what in ("created", "left") and mark.place.sort != "body":
                finding = self._of_call(mark) if mark.what == "created" else self._of_step(mark)
                self.first = self.first or finding
        self._read = len(marks)
        return self.first is not None

    def conclude(self) -> Finding | None:
        """Return the first difference of a run that has been played to its end."""
        self.has_parted()
        self.first = self.first or next(self._left_out(), None) or self._of_result()
        return self.first

    def add_questions(self, before: dict[Place, Json]) -> None:
        """Compare what people are shown with what they were, which only a replay on the old spec can tell."""
        for place, input in self._player.questions.items():
            if place in before and (finding := _of_input(place, before[place], input)):
                self.first = self.first or finding
                self.assumed[place.name] = None

    def dropped_approval(self) -> Finding | None:
        """Return the first approval that was given and is no longer asked for. It is in no path, input or output."""
        for mark in self._player.recorded.marks:
            is_approval = mark.what == "decided" and mark.place.sort == "gate"
            if is_approval and ("decided", mark.place) not in self._player.trace.found:
                summary = f"`{mark.place.name}` no longer waits for approval"
                return Finding(summary, f"{mark.data['by']} decided it.", mark.place.name)
        return None

    def _of_call(self, mark: Mark) -> Finding | None:
        place, run, old = mark.place, mark.span.run, self._player.recorded.found.get(("created", mark.place))
        if old is None:
            return _now_reached(place)
        if (old.span.run.kind, old.span.run.name) != (run.kind, run.name):
            summary = f"`{place.name}` now calls {run.kind}/{run.name}"
            finding: Finding | None = Finding(summary, f"It called {old.span.run.name}.", place.name)
        else:
            finding = _of_input(place, old.span.run.input, run.input)
        if finding and run.kind == "agent" and old.span.run.was_called:
            self.assumed[place.name] = None
        return finding

    def _of_step(self, mark: Mark) -> Finding | None:
        name, now = mark.place.name, mark.data
        if (before := _leaving(self._player.recorded, mark.place)) is None:
            return _now_reached(mark.place)
        failure, old_failure = (each.get("error") and each["error"]["type"] for each in (now, before))
        if failure != old_failure:
            if failure:
                return Finding(f"`{name}` now fails with {failure}", now["error"]["message"], name)
            return Finding(
                f"`{name}` now succeeds", f"It failed with {old_failure}: {before['error']['message']}", name
            )
        if now["next"] != before["next"]:
            summary = f"`{name}` now leads to `{now['next']}`" if now["next"] else f"nothing follows `{name}` now"
            return Finding(
                summary, f"It led to `{before['next']}`." if before["next"] else "Nothing followed it.", name
            )
        return None

    def _left_out(self) -> Iterator[Finding]:
        trace = self._player.trace
        for mark in self._player.recorded.marks:
            is_call = mark.what == "created" and mark.place.sort == "call"
            if (is_call and ("created", mark.place) not in trace.found) or (
                mark.what == "left" and _leaving(trace, mark.place) is None
            ):
                yield Finding(f"`{mark.place.name}` {_how_often(mark.place, 'less')}", step=mark.place.name)

    def _of_result(self) -> Finding | None:
        run, before = self._player.run_at(TOP), self._player.recorded.marks[0].span.run
        assert run
        if run.status != before.status or (run.error and run.error["type"] != before.error["type"]):
            ending = "succeeds" if run.status == Status.SUCCEEDED else f"ends with {run.error['type']}"
            return Finding(f"the run now {ending}", f"It was {before.status}.")
        return _of_value("the output", before.output, self._player.store.load_payload(run.id, "output"), None)


def _leaving(trace: Trace, place: Place) -> Json:
    """Return how a step was left, or None if it was not. A body that is one call has no event for that."""
    if left := trace.found.get(("left", place)):
        return left.data
    call, last = place._replace(sort="call"), None
    while end := trace.found.get(("ended", call)):
        call, last = call._replace(retry=call.retry + 1), end
    if last is None or last.span.run.item is None:
        return None
    return {"next": None, "error": last.data.get("error") or last.span.run.error}


def _now_reached(place: Place) -> Finding:
    return Finding(f"`{place.name}` {_how_often(place, 'more')}", step=place.name)


def _how_often(place: Place, how: str) -> str:
    if place.retry:
        return f"is now retried {how} often"
    if place.visit or any(place.items):
        return f"now runs {how} often"
    return "now runs" if how == "more" else "no longer runs"


def _of_input(place: Place, before: Json, after: Json) -> Finding | None:
    return _of_value(f"the input of `{place.name}`", before, after, place.name)


def _of_value(what: str, before: Json, after: Json, step: str | None) -> Finding | None:
    if (difference := next(differences.between(before, after), None)) is None:
        return None
    where = difference.where[:MAX_VALUE_SHOWN]
    summary = f"{what} differs at `{_INDEX.sub('[]', where)}`" if where else f"{what} differs"
    return Finding(
        summary, f"{where or 'It'} was {_shown(difference.before)}, and is {_shown(difference.after)}.", step
    )


def _shown(value: Json) -> str:
    text = value.value if isinstance(value, Absent) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= MAX_VALUE_SHOWN else f"{text[:MAX_VALUE_SHOWN]}…"
