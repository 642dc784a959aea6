"""A player has the engine run a workflow, and gives it what the agents and the people of a recorded run gave."""

from dataclasses import replace
from datetime import datetime
from itertools import count
from random import Random
from typing import NamedTuple
from uuid import UUID

from ctxmesh.engine import budgets, control, transitions, workflow_requests
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Done
from ctxmesh.engine.control import StartRequest
from ctxmesh.engine.core import Job
from ctxmesh.engine.effects import Claim, Effects
from ctxmesh.engine.local import LocalRuntime
from ctxmesh.engine.outcomes import Fail, RunRequest
from ctxmesh.engine.pins import Pin
from ctxmesh.engine.runs import Budget, Run
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.engine.usage import Usage
from ctxmesh.engine.workflows import signals
from ctxmesh.errors import Refusal
from ctxmesh.failures import Failure, FailureType, Status
from ctxmesh.inprocess import ADMIN
from ctxmesh.jsontext import Json
from ctxmesh.replay.traces import Mark, Place, Trace
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import YEAR_SECONDS
from ctxmesh.wire import RecordedRun, Recording

_UNBOUNDED = 2**31
_PERSON = replace(ADMIN, user_id=-1)
"""Whoever decided. That they may was settled at the time, so this is an editor who owns no run."""
_SEEDS = count()


class Unrecorded(Exception):
    """The run needs something at `place` that the recording does not have. The message completes the step's name."""

    def __init__(self, place: Place, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.place, self.detail = place, detail


class Waiting(NamedTuple):
    """What a run waits for that only the recording can give it."""

    place: Place
    since: datetime
    need: str


class _Jitter(Random):
    """It leaves the length of a retry's delay to the player, and not to chance."""

    value = 0.0

    def random(self) -> float:
        return self.value


class Player(LocalRuntime):
    def __init__(self, catalog: Catalog, pin: Pin, recording: Recording, recorded: Trace) -> None:
        super().__init__(self._hold, advances=0)
        self.store.catalogs[catalog.namespace] = catalog
        self.engine.env.random = self._jitter = _Jitter(next(_SEEDS))  # players share a cache, so no two share an id
        self.engine.env.approval_seconds = 100 * YEAR_SECONDS  # an approval that ran out is in the recording
        self.recorded, self.trace = recorded, Trace(pin)
        self.questions: dict[Place, Json] = {}
        """The input that each `ask` step showed."""
        self.moved: dict[UUID, None] = {}
        """The runs that may have begun to wait for something, in order."""
        self._namespace, self._pin, self._recording = catalog.namespace, pin, recording
        self._ids: dict[Place, UUID] = {}
        self._claims: dict[UUID, Claim] = {}

    def start(self, max_spawns: int | None) -> None:
        """Create the run, or raise the `Refusal` that its start would now meet.

        `max_spawns` stands for what the budgets around a nested run had left.
        """
        self.now = self.recorded.marks[0].at
        terms, request = StartRequest(ADMIN, self._namespace), self._request(max_spawns)
        self.engine.on_new_stream(self._namespace, lambda uow: control.start(uow, terms, request))

    def allow_inline(self, advances: int) -> None:
        """Let each transaction go on to advance so many of the runs that it makes ready."""
        if advances != self._budget.advances:
            self._budget = replace(self._budget, advances=advances)

    def run_at(self, place: Place) -> Run | None:
        return self.store.runs[self._ids[place]] if place in self._ids else None

    def waiting(self, run_id: UUID) -> Waiting | None:
        run, span = self.store.runs[run_id], self.trace.spans[run_id]
        if run.action and run.action["kind"] != "input":
            return Waiting(self.trace.next_gate(span), span.entered_at, "a decision")
        if run.action or run.awaited_signal:
            need = "an answer" if run.action else "a signal"
            return Waiting(self.trace.next_visit(span, run.state["step"]), span.entered_at, need)
        if run_id in self._claims and not run.is_final:
            return Waiting(span.place, span.released_at, "an answer")
        return None

    def answer_from(self, run_id: UUID, mark: Mark) -> bool:
        """Give a run what a recorded one got at this mark, and tell whether it was waiting for that."""
        if not (waiting := self.waiting(run_id)) or waiting.place != mark.place:
            return False
        if mark.what == "decided":
            self._decide(run_id, mark.data)
        elif mark.what == "left":
            self._give_output(run_id, mark)
        else:
            self._end_call(run_id, mark)
        return True

    def stop(self, run_id: UUID, recorded: RecordedRun) -> None:
        """End a run with the failure that the recorded one ended with, unless it has ended."""
        error = recorded.error
        outcome = Fail(Failure(FailureType(error["type"]), error["message"], error["node"]), Status(recorded.status))
        if not self.store.runs[run_id].is_final:
            self.engine.on_run(run_id, lambda uow, run: transitions.apply(uow, run, outcome))

    def charge(self, run_id: UUID, recorded: RecordedRun) -> None:
        """Spend from the budgets what an agent spent."""
        usage = Usage.from_json(recorded.usage or {})

        def spend(uow: UnitOfWork, run: Run) -> None:
            budgets.spend(uow, run, recorded.spawns)
            budgets.add_usage(uow, run, usage)

        if usage or recorded.spawns:
            self.engine.on_run(run_id, spend)

    def expect_retry(self, place: Place) -> None:
        """Choose the next delay: the shortest if this attempt was retried, so that there is time for it again."""
        self._jitter.value = ("created", place._replace(retry=place.retry + 1)) not in self.recorded.found

    def _request(self, max_spawns: int | None) -> RunRequest:
        recording, top = self._recording, self._recording.runs[0]
        request = workflow_requests.alone(self._pin, recording.workflow, top.input)
        spec = workflow_requests.spec_of(request)
        if top.step is None:
            workflow_requests.check_input(spec, top.input)
        if recording.enclosing_fan_out and not spec.has_budget:
            budget = Budget(fan_out=recording.enclosing_fan_out, depth=_UNBOUNDED, total=_UNBOUNDED, tokens=None)
            request.context["budget"] = budget
        if max_spawns is not None:
            request.context["budget"]["total"] = min(request.context["budget"]["total"], max_spawns)
        request = replace(request, step=top.step, output_schema=recording.output_schema)
        was_gated = recording.events[0].data.get("status") == Status.REQUIRES_ACTION
        return workflow_requests.for_review(request) if was_gated else request

    def _decide(self, run_id: UUID, data: Json) -> None:
        person, approve = replace(_PERSON, username=data["by"]), data["decision"] == "approve"
        reason = data.get("reason", "")
        self.engine.on_run(run_id, lambda uow, run: control.decide(uow, run, person, approve, reason=reason))

    def _give_output(self, run_id: UUID, mark: Mark) -> None:
        def give(uow: UnitOfWork, run: Run) -> None:
            if run.awaited_signal:
                signals.send(uow, run, _PERSON, run.awaited_signal, mark.data["output"])
            else:
                control.decide(uow, run, _PERSON, True, output=mark.data["output"])

        try:
            self.engine.on_run(run_id, give)
        except Refusal as refusal:
            raise Unrecorded(mark.place, "would refuse what it was given", refusal.message) from None

    def _end_call(self, run_id: UUID, mark: Mark) -> None:
        recorded, claim = mark.span.run, self._claims.pop(run_id)
        self.charge(run_id, recorded)
        if recorded.error is None:
            self.in_flight[run_id] = claim
            self.answer(run_id, Done(recorded.output))
            return
        if recorded.cause == "mismatch":
            workflow = mark.span.parent and mark.span.parent.spec
            assert workflow
            if workflow.by_name[mark.place.step].output_schema != self.store.load_payload(run_id, "output_schema"):
                raise Unrecorded(mark.place, "needs an answer that was not kept, because it did not fit the old schema")
        self.stop(run_id, recorded)

    def _hold(self, call: Invocation) -> None:
        # All of an agent's turns stand in this one call, so the deadline of a single call must not end it.
        self._claims[call.run.id] = self.in_flight.pop(call.run.id)

    def _publish(self, effects: Effects) -> None:
        super()._publish(effects)
        for run, type, data in effects.observations:
            self.moved[run.id] = None
            if run.id not in self.trace.spans:
                self._ids[self.trace.add_run(run.id, run.parent_id, _as_recorded(run), self.now).place] = run.id
            self.trace.add_event(run.id, type, data, self.now)
        for run in effects.resting:
            if run.action and run.action["kind"] == "input":
                self.questions[self.trace.next_visit(self.trace.spans[run.id], run.state["step"])] = run.action["input"]

    def _commit(self, job: Job) -> None:
        self.moved[job.run_id] = None  # a wait for a signal begins with no event
        super()._commit(job)


def _as_recorded(run: Run) -> RecordedRun:
    fields = {"kind": run.kind, "name": run.label, "step": run.step, "item": run.item, "status": run.status}
    return RecordedRun.model_validate({**fields, "retry": run.context.get("retry", 0), "input": run.payloads["input"]})
