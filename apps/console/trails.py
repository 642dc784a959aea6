"""This module works out what became of each step of a workflow's run, from its events, its children and its bodies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from django.db.models import Case, Func, TextField, Value, When

from apps.console.drawing.graphs import Trail
from apps.runs.models import Event, Run
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step, WorkflowSpec
from ctxmesh.workflow.bodies import Layout

MAX_BODIES_ALIKE = 20
MAX_PATHS = 200
"""The bodies that are followed are the latest in each status, and one for each path. All their sub-runs count."""
_PATH = Case(
    When(kind="body", then=Func("state", Value(r'"entered":\[[^]]*'), function="substring")), output_field=TextField()
)
REUSED, UNSTARTED, UNREACHED = "reused", "unstarted", "unreached"
_UNFINISHED = (Status.REQUIRES_ACTION, Status.RUNNING, Status.WAITING, Status.QUEUED)
BY_URGENCY = (*_UNFINISHED, Status.FAILED, Status.EXPIRED, Status.CANCELLED, Status.SUCCEEDED, REUSED, UNSTARTED)


class Child(NamedTuple):
    id: UUID
    parent_id: UUID
    ordinal: int
    kind: str
    step: str
    item: int | None
    status: str
    path: str | None
    """For a body, some text that tells which steps it has entered."""


@dataclass(frozen=True)
class Visit:
    """The latest time that one walker, which is the run or one of its bodies, came to a step."""

    walker: Run
    status: str
    attempts: list[Child]
    """The last attempt at the step, or at each of its items."""
    ending: Json = None
    """The data of the event with which the step was left."""
    size: Json = None
    """For a map and its plain body, the `MapSize`."""


class Walk:
    """The steps of a run and of its bodies. A step that several of them came to has the most urgent status."""

    def __init__(self, run: Run, spec: WorkflowSpec) -> None:
        self.spec, self._layout = spec, Layout(spec)
        self._visits: dict[str, dict[UUID, Visit]] = defaultdict(dict)
        self._moves: set[tuple[str, str, bool]] = set()
        children, events = _children(run), defaultdict[UUID, list[Event]](list)
        walkers = {each.id: each for each in (run, *_followed(children))}
        left = Event.objects.filter(stream_id=run.stream_id, run_id__in=walkers, type="step")
        for event in left.only("run_id", "data").order_by("seq"):
            events[event.run_id].append(event)
        for walker in walkers.values():
            self._follow(walker, events[walker.id], children.pop(walker.id, []))
        self._unfollowed: dict[tuple[str, bool], list[Child]] = defaultdict(list)
        for child in _last_attempts(each for siblings in children.values() for each in siblings):
            self._unfollowed[child.step, child.kind == "body"].append(child)

    def trail(self) -> Trail:
        statuses = {step.name: self.status(step) for step in self.spec.steps}
        counts = {step.name: _share(self.tally(step)) for step in self.spec.steps if not step.parallel}
        return Trail(statuses, counts, frozenset(self._moves))

    def visits(self, step: Step) -> list[Visit]:
        return list(self._visits[step.name].values())

    def attempts(self, step: Step) -> list[Child]:
        return [each for visit in self.visits(step) for each in visit.attempts] + self._unfollowed_at(step)

    def status(self, step: Step) -> str:
        statuses = {visit.status for visit in self.visits(step)}
        statuses |= set() if step.bodies else {each.status for each in self._unfollowed_at(step)}
        if (Status.SUCCEEDED in statuses or self.tally(step)[Status.SUCCEEDED]) and self._is_in_a_won_race(step):
            return Status.SUCCEEDED
        return _most_urgent(statuses) if statuses else UNREACHED

    def tally(self, step: Step) -> Counter[str]:
        """Count the step's items by status. An item that was tried again counts once."""
        tally = Counter(each.status for each in self.attempts(step))
        for visit in (each for each in self.visits(step) if each.size):
            tally[REUSED] += visit.size["reused"]
            tally[UNSTARTED] += visit.size["items"] - visit.size["reused"] - len(visit.attempts)
        return +tally

    def _follow(self, walker: Run, events: list[Event], children: list[Child]) -> None:
        """Note a walker's visits. A child belongs to the visit between whose events it was born."""
        born = 0
        for event in events:
            first, data = born, event.data
            while born < len(children) and children[born].ordinal < event.seq:
                born += 1
            self._note(walker, data["step"], data["status"], children[first:born], data)
            self._moves.add((data["step"], data["next"], data["status"] == Status.FAILED))
        if walker.started_at and (not events or events[-1].data["next"]):
            self._note(walker, walker.state["step"], walker.status, children[born:])
        for name in _carried_over(walker):
            if name in self.spec.by_name and walker.id not in self._visits[name]:
                for step in self._layout.within(self.spec.by_name[name]):
                    self._visits[step.name].setdefault(walker.id, Visit(walker, REUSED, []))

    def _note(self, walker: Run, name: str, status: str, children: list[Child], ending: Json = None) -> None:
        step, attempts = self.spec.by_name[name], _last_attempts(children)
        if status == Status.WAITING and not step.wait:
            status = _most_urgent({each.status for each in attempts}.intersection(_UNFINISHED) or {Status.RUNNING})
        size = walker.state.get("maps", {}).get(name) if attempts else None
        self._visits[name][walker.id] = Visit(walker, status, attempts, ending, size)
        for first in (each for each in step.bodies if self.spec.by_name[each].is_plain):  # these leave no event
            if own := [each for each in attempts if each.step == first]:
                self._visits[first][walker.id] = Visit(walker, _most_urgent(x.status for x in own), own, size=size)

    def _unfollowed_at(self, step: Step) -> list[Child]:
        if not step.bodies:
            return self._unfollowed[step.name, False]
        return [each for name in step.bodies for each in self._unfollowed[name, not self.spec.by_name[name].is_plain]]

    def _is_in_a_won_race(self, step: Step) -> bool:
        """Tell whether it is within a step that needed only one item, and got it. The others' ends do not matter."""
        return any(
            step is not owner and step in self._layout.within(owner) and self.status(owner) == Status.SUCCEEDED
            for owner in self.spec.steps
            if (fan_out := owner.map or owner.parallel) and fan_out.completion == "any"
        )


def by_urgency(tally: Counter[str]) -> list[tuple[str, int]]:
    return [(status, tally[status]) for status in BY_URGENCY if tally[status]]


def _children(run: Run) -> dict[UUID, list[Child]]:
    """Return the children of the run and of all its bodies, by parent and in the order of their birth."""
    found, level = defaultdict[UUID, list[Child]](list), Run.objects.filter(parent_id=run.id)
    while True:
        rows = level.annotate(path=_PATH).values_list(*Child._fields)
        children = sorted(map(Child._make, rows), key=lambda each: each.ordinal)
        for child in children:
            found[child.parent_id].append(child)
        if not any(each.kind == "body" for each in children):
            return found
        level = Run.objects.filter(parent_id__in=level.filter(kind="body").values("id"))


def _followed(children: dict[UUID, list[Child]]) -> Iterable[Run]:
    alike, by_path = defaultdict(list), {}
    for body in (each for siblings in children.values() for each in siblings if each.kind == "body"):
        alike[body.step, body.status].append(body.id)
        by_path[body.path, body.status] = body.id
    latest = [id for ids in alike.values() for id in ids[-MAX_BODIES_ALIKE:]]
    followed = Run.objects.filter(id__in={*latest, *list(by_path.values())[:MAX_PATHS]})
    return followed.defer("input", "output", "output_schema", "reused", "action").order_by("ordinal")


def _carried_over(walker: Run) -> Iterator[str]:
    """Yield the steps whose outputs a fork or a retry has. Those that it did not come to itself were reused."""
    if "forked_from" in walker.context or "retry_of" in walker.context:
        yield from (*walker.state["outputs"], *walker.state.get("exports", ()))


def _last_attempts(children: Iterable[Child]) -> list[Child]:
    return list({(each.parent_id, each.step, each.item): each for each in children}.values())


def _most_urgent(statuses: Iterable[str]) -> str:
    return min(statuses, key=BY_URGENCY.index)


def _share(tally: Counter[str]) -> str:
    return f"{tally[Status.SUCCEEDED] + tally[REUSED]:,}/{tally.total():,}" if tally.total() > 1 else ""
