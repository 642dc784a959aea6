"""This module gives each recorded run its verdict under changed manifests, and groups the verdicts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from pydantic import ValidationError

from ctxmesh.engine import workflow_requests
from ctxmesh.engine.pins import Pin
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType, Status
from ctxmesh.inprocess import InProcessPlatform
from ctxmesh.jsontext import Json
from ctxmesh.replay import pacing, traces
from ctxmesh.replay.comparison import Comparison, Finding
from ctxmesh.replay.player import Player, Unrecorded
from ctxmesh.replay.traces import TOP, Trace
from ctxmesh.resources.manifests import Manifest
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.modelroute import ModelRouteSpec
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.wire import Recording

Verdict = Literal["broken", "unknown", "changed", "same"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""The gravest comes first."""


@dataclass(frozen=True)
class Result:
    id: str
    namespace: str
    workflow: str
    verdict: Verdict
    finding: Finding | None = None
    first_difference: Finding | None = None
    assumed: Sequence[str] = ()

    def as_json(self) -> Json:
        about = {"id": self.id, "namespace": self.namespace, "workflow": self.workflow, "verdict": self.verdict}
        summary, detail, step = self.finding or (None, None, None)
        first = self.first_difference and self.first_difference._asdict()
        found = {"finding": summary, "detail": detail, "step": step, "firstDifference": first}
        return {**about, **found, "assumed": list(self.assumed)}


class Group(NamedTuple):
    """The runs of one workflow with the same finding."""

    example: Result
    size: int

    @property
    def heading(self) -> str:
        assert self.example.finding
        return f"{_runs(self.size)}: {self.example.finding.summary}"

    @property
    def assumption(self) -> str:
        steps = ", ".join(f"`{step}`" for step in self.example.assumed)
        return steps and f"The recorded answer of {steps} was assumed, although its request has changed."


@dataclass
class Report:
    results: list[Result] = field(default_factory=list)

    @property
    def counts(self) -> dict[Verdict, int]:
        counted = Counter(result.verdict for result in self.results)
        return {verdict: counted[verdict] for verdict in reversed(VERDICTS)}

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items() if count)
        return f"{_runs(len(self.results))}: {counts}" if counts else "no finished runs"

    @property
    def groups(self) -> list[Group]:
        """The gravest first, and then the largest."""
        alike: dict[Json, list[Result]] = {}
        for each in self.results:
            if each.finding:
                key = each.namespace, each.workflow, each.verdict, each.finding.summary, tuple(each.assumed)
                alike.setdefault(key, []).append(each)
        groups = [Group(results[0], len(results)) for results in alike.values()]
        return sorted(groups, key=lambda group: (VERDICTS.index(group.example.verdict), -group.size))

    def as_json(self) -> Json:
        findings = [{"runs": group.size, "example": group.example.as_json()} for group in self.groups]
        return {"counts": self.counts, "findings": findings, "runs": [result.as_json() for result in self.results]}


class Replayer:
    """Replays runs of one namespace, as if `changed` had been applied over the manifests that are `stored`."""

    def __init__(self, namespace: str, stored: Iterable[Manifest], changed: Iterable[Manifest]) -> None:
        platform = InProcessPlatform(lambda call: None, namespace)
        platform.apply(stored)
        self._before = platform.catalog
        platform.apply(changed)
        self.catalog = platform.catalog
        self._edited_agents = _edited_agents(self._before, self.catalog)
        self._cache = platform.engine.env.cache
        self._old_pins: dict[str, Pin | None] = {}
        self._new_pins: dict[str, Pin] = {}
        self._same_timing: dict[tuple[str, str], bool] = {}

    def replay(self, recording: Recording) -> Result:
        def result(verdict: Verdict, *found: Json) -> Result:
            return Result(recording.id, self.catalog.namespace, recording.workflow, verdict, *found)

        old_pin = self._old_pin(recording)
        if not recording.runs or old_pin is None:
            cause = "is too large to be replayed" if old_pin else "was made by a newer version of ctxmesh"
            return result("unknown", Finding(f"the run {cause}"))
        recorded = traces.of_recording(recording, old_pin)
        try:
            pin = self._new_pin(recording.workflow)
            in_step = self._has_same_timing(old_pin, pin)
            room = self._room_around(old_pin, recording, recorded)
            player, now, need = self._play(self.catalog, pin, recording, recorded, in_step, room)
        except Refusal as refusal:
            return result("broken", Finding(f"the run would be refused as {refusal.code}", refusal.message))

        top = player.run_at(TOP)
        assert top
        # Quotas, lost roles and races all leave an error. A run with none has nothing that a recording lacks.
        is_in_doubt = top.error or any(run.error for run in recording.runs)
        if player.questions or ((now.first or need) and is_in_doubt):
            # A difference is the edit's doing only if the run's own spec, played in the same way, shows none.
            control, before, old_need = self._play(self._before, old_pin, recording, recorded, in_step, room)
            now.add_questions(control.questions)
            if (now.first or need) and (before.first or old_need):
                detail = "It depended on something that no recording has, such as a quota or a resource as it then was."
                return result("unknown", Finding("the run cannot be reproduced on its own spec", detail))
        found = now.first, list(now.assumed)
        if need:
            if now.first:
                need = Finding(now.first.summary, f"{need.summary}. {need.detail}".strip(), need.step)
            return result("unknown", need, *found)
        if top.error and recording.runs[0].status == Status.SUCCEEDED:
            step, what = top.error["node"], top.error["type"]
            summary = f"`{step}` would fail with {what}" if step else f"the run would fail with {what}"
            return result("broken", Finding(summary, top.error["message"], step), *found)
        return (
            result("changed", now.first, *found)
            if now.first
            else result("same", now.dropped_approval() or self._edited_agent(recorded))
        )

    def _play(
        self, catalog: Catalog, pin: Pin, recording: Recording, recorded: Trace, in_step: bool, room: int | None
    ) -> tuple[Player, Comparison, Finding | None]:
        """Play a run as far as it can go. The finding, if any, is what it then needs."""
        player = Player(catalog, pin, recording, recorded)
        player.engine.env.cache = self._cache  # or each run would parse the specs again
        comparison = Comparison(player)
        player.start(room)
        try:
            if in_step:
                pacing.follow(player, comparison.has_parted)
            pacing.Agenda(player).play()
        except Unrecorded as need:
            comparison.has_parted()
            subject = f"`{need.place.name}`" if need.place.step else "the run"
            return player, comparison, Finding(f"{subject} {need}", need.detail, need.place.name or None)
        comparison.conclude()
        return player, comparison, None

    def _room_around(self, old_pin: Pin, recording: Recording, recorded: Trace) -> int | None:
        """Return the sub-runs that the budgets around a nested run had room for, if one of those stopped it.

        That is so if it ran out of budget, and does not on its own spec with nothing around it.
        """
        top = recording.runs[0]
        is_nested = top.step or recording.enclosing_fan_out
        if not (is_nested and top.error and top.error["type"] == FailureType.BUDGET_EXCEEDED):
            return None
        _, alone, need = self._play(self._before, old_pin, recording, recorded, True, None)
        return top.spawns if alone.first or need else None

    def _edited_agent(self, recorded: Trace) -> Finding | None:
        """Return the first call to an agent that may now answer otherwise, which no replay can show."""
        for span in recorded.spans.values():
            if span.run.was_called and span.run.name in self._edited_agents:
                summary = f"`{span.place.name}` calls agent/{span.run.name}, which is edited too"
                return Finding(summary, "Its recorded answer was assumed.", span.place.name)
        return None

    def _old_pin(self, recording: Recording) -> Pin | None:
        if recording.specs is not None and recording.pin_id not in self._old_pins:
            try:
                specs = {name: WorkflowSpec.model_validate(spec) for name, spec in recording.specs.items()}
                self._old_pins[recording.pin_id] = Pin(specs)
            except ValidationError:
                self._old_pins[recording.pin_id] = None
        return self._old_pins[recording.pin_id]

    def _new_pin(self, workflow: str) -> Pin:
        if workflow not in self._new_pins:
            self._new_pins[workflow] = workflow_requests.pin_stored(self.catalog, workflow)
        return self._new_pins[workflow]

    def _has_same_timing(self, old: Pin, new: Pin) -> bool:
        """Tell whether no limit or wait has changed. Following the recorded moments would hide one that has."""
        if (old.id, new.id) not in self._same_timing:
            before, after = _timing(old), _timing(new)
            self._same_timing[old.id, new.id] = all(before[key] == after[key] for key in before.keys() & after.keys())
        return self._same_timing[old.id, new.id]


def _edited_agents(before: Catalog, after: Catalog) -> set[str]:
    """Return the agents whose spec, or whose ModelRoute, differs."""

    def specs(catalog: Catalog, agent: str) -> tuple[AgentSpec, ModelRouteSpec | None]:
        spec = catalog.all(AgentSpec)[agent]
        return spec, catalog.get(ModelRouteSpec, spec.model.route_ref) if spec.model else None

    return {agent for agent in before.all(AgentSpec) if specs(before, agent) != specs(after, agent)}


def _timing(pin: Pin) -> dict[tuple[str, str], Json]:
    timing: dict[tuple[str, str], Json] = {(name, ""): spec.timeout_seconds for name, spec in pin.specs.items()}
    for name, spec in pin.specs.items():
        for step in spec.steps:
            limits = step.timeout_seconds, step.gate and step.gate.timeout_seconds
            timing[name, step.name] = *limits, step.wait, step.retry_delay_seconds
    return timing


def _runs(count: int) -> str:
    return f"{count:,} run{'s' * (count != 1)}"
