"""A trace names each moment of a run by step, item and visit, so that it can be found in a run of another spec."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ctxmesh.engine.pins import Pin
from ctxmesh.failures import FINAL, Status
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.wire import RecordedRun, Recording

Sort = Literal["call", "body", "step", "gate"]
"""A run of an agent or a workflow, a run of a body, a visit to a step, or an approval."""
Happening = Literal["created", "started", "left", "decided", "ended"]


class Place(NamedTuple):
    sort: Sort
    within: "Place | None"
    """The call of the nested workflow that it is in."""
    step: str
    items: tuple[int, ...]
    """The items and iterations that it is in. A parallel's branches are none, so steps can be moved into them."""
    visit: int = 0
    retry: int = 0

    @property
    def name(self) -> str:
        return f"{self.within.name}/{self.step}" if self.within else self.step


TOP = Place("call", None, "", ())


@dataclass
class Span:
    """One run of a trace."""

    place: Place
    parent: "Span | None"
    run: RecordedRun
    spec: WorkflowSpec | None
    """Its workflow, unless it is an agent's run."""
    step: str | None
    """The step that it is at."""
    created_at: datetime
    entered_at: datetime
    """When it came to that step, or had it approved."""
    released_at: datetime
    """When it was free to start, after any approval or retry's delay."""
    started_at: datetime | None = None


class Mark(NamedTuple):
    """One thing that happened."""

    what: Happening
    place: Place
    span: Span
    at: datetime
    since: datetime
    """When the wait for it began."""
    data: Json
    order: int


class Trace:
    """It is told of a run's events in order, by a recording or by the engine."""

    def __init__(self, pin: Pin) -> None:
        self.marks: list[Mark] = []
        self.spans: dict[Hashable, Span] = {}
        self.found: dict[tuple[Happening, Place], Mark] = {}
        self._specs = pin.specs
        self._visits: Counter[Place] = Counter()

    def add_run(self, id: Hashable, parent_id: Hashable, run: RecordedRun, at: datetime) -> Span:
        parent = self.spans.get(parent_id)
        place = self._place_of(run, parent) if parent else TOP
        spec = None if run.kind == "agent" else self._specs[run.name]
        first = spec.first.name if spec and run.kind == "workflow" else run.step
        span = self.spans[id] = Span(place, parent, run, spec, first, at, at, at)
        self._mark("created", place, span, at, at, None)
        return span

    def add_event(self, id: Hashable, type: str, data: Json, at: datetime) -> None:
        span = self.spans[id]
        if type == "step":
            self._mark("left", self._count(self.next_visit(span, data["step"])), span, at, span.entered_at, data)
            span.step, span.entered_at = data["next"], at
        elif type == "approval" and data["kind"] == "input":  # an answer is the output with which the step is left
            if span.spec and data["decision"] == "deny":
                self._mark("decided", self.next_visit(span, data["step"]), span, at, span.entered_at, data)
        elif type == "approval":
            self._mark("decided", self.next_gate(span), span, at, span.entered_at, data)
            span.entered_at = at
            span.released_at = span.released_at if span.started_at else at
        elif type == "status" and data["status"] == Status.RUNNING and not span.started_at:
            span.started_at = span.entered_at = at
            span.released_at = at if span.place.retry else span.released_at
            self._mark("started", span.place, span, at, span.created_at, data)
        elif type == "status" and data["status"] in FINAL:
            self._mark("ended", span.place, span, at, span.released_at, data)

    def next_visit(self, span: Span, step: str) -> Place:
        """Return the place of the visit that a run is making to one of its steps."""
        place = _within(span, "step", step)
        return place._replace(visit=self._visits[place])

    def next_gate(self, span: Span) -> Place:
        """Return the place of the approval that a run waits for: of the step that it is at, or else of its start."""
        if span.started_at:
            return self.next_visit(span, span.step or "")._replace(sort="gate")
        return span.place._replace(sort="gate")

    def _place_of(self, run: RecordedRun, parent: Span) -> Place:
        assert parent.spec
        place = _within(parent, "body" if run.kind == "body" else "call", run.step or "")
        if run.item is not None and not parent.spec.by_name[parent.step or ""].parallel:
            place = place._replace(items=(*place.items, run.item))
        self._visits[place] += not run.retry
        return place._replace(visit=self._visits[place] - 1, retry=run.retry)

    def _count(self, place: Place) -> Place:
        self._visits[place._replace(visit=0)] += 1
        return place

    def _mark(self, what: Happening, place: Place, span: Span, at: datetime, since: datetime, data: Json) -> None:
        mark = self.found[what, place] = Mark(what, place, span, at, since, data, len(self.marks))
        self.marks.append(mark)


def of_recording(recording: Recording, pin: Pin) -> Trace:
    trace, at = Trace(pin), recording.events[0].at
    for event in recording.events:
        at = max(at, event.at)  # each worker has a clock of its own
        if event.run not in trace.spans:
            run = recording.runs[event.run]
            trace.add_run(event.run, run.parent, run, at)
        trace.add_event(event.run, event.type, event.data, at)
    return trace


def _within(span: Span, sort: Sort, step: str) -> Place:
    """Return the place of the first visit to a step of a workflow's run, or of a body's."""
    if span.run.kind == "body":
        return Place(sort, span.place.within, step, span.place.items)
    return Place(sort, span.place if span.parent else None, step, ())
