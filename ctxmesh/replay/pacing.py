"""This module decides when a player gives each recorded answer.

For as long as the two runs agree, everything happens in the recorded order and at the recorded moment, so that each
race has the same winner. From where they part, the engine's own timers run, and each answer takes as long as it took.
"""

import heapq
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from uuid import UUID

from ctxmesh.engine.effects import Timer
from ctxmesh.failures import FailureType, Status
from ctxmesh.replay.player import Player, Unrecorded, Waiting
from ctxmesh.replay.traces import TOP, Mark, Place, Span
from ctxmesh.wire import RecordedRun

SLACK = timedelta(seconds=1)
"""How much longer than in the recording an unanswered wait may last, before its answer counts as needed."""


def follow(player: Player, has_parted: Callable[[], bool]) -> None:
    """Bring about each recorded moment in turn, until one cannot be or the runs have parted."""
    marks = player.recorded.marks
    for index, mark in enumerate(marks):
        player.now = mark.at
        player.allow_inline(_advances_ahead(marks[index : index + 4]))
        if not _reproduce(player, mark) or has_parted():
            break
    player.allow_inline(0)


def _advances_ahead(marks: Sequence[Mark]) -> int:
    """Return how many advances may share the transaction of the first mark, since nothing came between them.

    From one agent's answer to the next one's call is most of any run, and this makes it one transaction, not three.
    """
    match marks:
        case [Mark(what="left") as left, Mark(what="created") as new, Mark(what="started") as started, *_]:
            is_one_call = new.span.spec is None and new.span.run.item is None and new.span.parent is left.span
            return int(is_one_call and started.span is new.span and not _is_a_wait(left))
        case [Mark(what="ended") as ended, left, *_] if ended.span.spec is None and ended.span.parent is left.span:
            return 2 * _advances_ahead(marks[1:]) if ended.at == left.at else 0
    return 0


def _reproduce(player: Player, mark: Mark) -> bool:
    span = mark.span
    if mark.what == "created":
        is_created = span.parent is None or _advance_until(player, span.parent.place, mark)
        return is_created and _allow_for_jitter(player, span)
    if (run := player.run_at(span.place)) is None:
        return False
    if mark.what == "decided" and mark.place.sort == "gate":
        return player.answer_from(run.id, mark)
    if mark.place.sort == "step" and (mark.what, mark.place) not in player.trace.found and _is_a_wait(mark):
        # No event tells when a wait began, or ended. Neither matters to anything but its own timeout.
        player.now = mark.since
        if run.state["phase"] == "start" and run.due_at and not run.action:
            player.advance(run.id)
        if mark.what == "decided":
            return player.answer_from(run.id, mark)
        if "output" in mark.data:
            player.answer_from(run.id, mark)
        player.now = mark.at
    if mark.what == "ended":
        player.expect_retry(span.place)
        if span.run.status in (Status.CANCELLED, Status.EXPIRED):
            if span.spec is None:
                player.charge(run.id, span.run)
            if not _was_unneeded(span):  # or else what ended it follows
                player.stop(run.id, span.run)
            return True
        if span.run.was_called:
            return player.answer_from(run.id, mark)
    return _advance_until(player, span.place, mark)


def _advance_until(player: Player, place: Place, mark: Mark) -> bool:
    """Advance a run until it has done what the mark says, and tell whether it has."""
    before = None
    while (mark.what, mark.place) not in player.trace.found:
        run = player.run_at(place)
        if run is None or run.due_at is None or (run.action and run.due_at > player.now):
            return False
        if before == (before := (run.status, run.due_at, run.state)):
            return False
        player.advance(run.id)
    return True


def _allow_for_jitter(player: Player, recorded: Span) -> bool:
    """A retry's timeout counts from the end of its delay, whose random part shows only in when the retry started."""
    run, started_at = player.run_at(recorded.place), recorded.started_at
    if run and recorded.place.retry and started_at and run.due_at and run.expires_at and started_at > run.due_at:
        run.deadline = run.expires_at = run.expires_at + (started_at - run.due_at)
        player.set_timer(Timer(run.expires_at, run.id))
    return True


def _is_a_wait(mark: Mark) -> bool:
    assert mark.span.spec
    return mark.span.spec.by_name[mark.place.step].kind in ("wait", "ask")


class Agenda:
    """Plays a run to its end from wherever it is, or raises `Unrecorded`."""

    def __init__(self, player: Player) -> None:
        self._player, self._found = player, player.recorded.found
        self._entries: list[tuple[datetime, int, int, Callable[[], object]]] = []
        self._serials = count()
        self._seen: set[Place | UUID] = set()

    def play(self) -> None:
        player = self._player
        while (top := player.run_at(TOP)) and not top.is_final:
            player.run_until_idle()
            moved, player.moved = player.moved, {}
            for run_id in moved:
                self._schedule(run_id)
            timer = player.next_timer
            if self._entries and (timer is None or self._entries[0][0] < timer):
                at, _, _, action = heapq.heappop(self._entries)
                player.now = max(player.now, at)
                action()
            elif timer:
                player.sleep_until(timer)
            elif not (moved or player.store.runs[top.id].is_final):
                raise Unrecorded(TOP, "waits for something that was never recorded")

    def _schedule(self, run_id: UUID) -> None:
        player, span = self._player, self._player.trace.spans[run_id]
        if player.store.runs[run_id].is_final:
            return
        end = self._found.get(("ended", span.place))
        if run_id not in self._seen and end and end.span.run.kind == span.run.kind and _was_stopped(end.span):
            self._add(span.created_at + (end.at - end.span.created_at), end, partial(player.stop, run_id, end.span.run))
        self._seen.add(run_id)
        if (waiting := player.waiting(run_id)) and waiting.place not in self._seen:
            self._seen.add(waiting.place)
            if mark := self._answer_to(waiting.place):
                self._add(waiting.since + (mark.at - mark.since), mark, partial(self._answer, run_id, mark))
            elif unanswered := self._unanswered(waiting.place, end):
                mark, waited = unanswered
                self._add(waiting.since + waited + SLACK, mark, partial(self._give_up, run_id, waiting))
            else:
                self._give_up(run_id, waiting)

    def _answer_to(self, place: Place) -> Mark | None:
        if (left := self._found.get(("left", place))) and "output" in left.data:
            return left
        if end := self._found.get(("ended", place)):
            return end if _has_answered(end.span.run) else None
        return self._found.get(("decided", place))

    def _unanswered(self, place: Place, end: Mark | None) -> tuple[Mark, timedelta] | None:
        """If the recorded run had this wait too, return what ended it without an answer, and after how long."""
        left = self._found.get(("left", place._replace(sort="step")))
        if left and left.data.get("error", {}).get("type") == FailureType.TIMEOUT and place.sort != "call":
            return left, left.at - left.since
        if end and end.span.run.status in (Status.CANCELLED, Status.EXPIRED):
            if end.span.spec is None or not end.span.started_at:
                return end, end.at - end.span.created_at
            if end.span.step == place.step:
                return end, end.at - end.span.entered_at
        return None

    def _answer(self, run_id: UUID, mark: Mark) -> None:
        self._player.expect_retry(mark.place)
        self._player.answer_from(run_id, mark)

    def _give_up(self, run_id: UUID, waiting: Waiting) -> None:
        if self._player.waiting(run_id) == waiting:
            raise Unrecorded(waiting.place, f"needs {waiting.need} that was never recorded")

    def _add(self, at: datetime, mark: Mark, action: Callable[[], object]) -> None:
        heapq.heappush(self._entries, (at, mark.order, next(self._serials), action))


def _has_answered(run: RecordedRun) -> bool:
    return run.was_called and run.status in (Status.SUCCEEDED, Status.FAILED)


def _was_unneeded(span: Span) -> bool:
    return bool(span.parent) and span.run.cause == "unneeded"


def _was_stopped(span: Span) -> bool:
    """Tell whether a run was ended by something that no workflow has a say in, such as a person."""
    if span.run.status == Status.EXPIRED:
        return span.run.cause != "timeout"
    return span.run.status == Status.CANCELLED and not _was_unneeded(span)
