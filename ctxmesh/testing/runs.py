"""This module gives a test a live view of one run, and the means to do to it what people do."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Self
from uuid import UUID

from ctxmesh import jsontext, wire
from ctxmesh.engine import control
from ctxmesh.engine.runs import Run, event_json
from ctxmesh.engine.workflows import signals
from ctxmesh.errors import Refusal, did_you_mean
from ctxmesh.inprocess import InProcessPlatform
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller

APPROVER = "approver"
"""The editor who decides, unless a test names someone else. They own no run, so they satisfy every `by`."""
MAX_RUNS_SHOWN = 200
MAX_VALUE_SHOWN = 160


class SandboxRun:
    """A run, always as it is now. Each action goes on as far as it can without time passing.

    `by` names a user of `Sandbox.user`. Whatever the API would refuse raises `Refusal`.
    """

    def __init__(self, platform: InProcessPlatform, run_id: UUID) -> None:
        self._platform, self._id = platform, run_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SandboxRun) and (self._platform, self._id) == (other._platform, other._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return self.tree()

    # Looking

    def snapshot(self) -> wire.Run:
        """Return every field of the run, as the client would."""
        return wire.Run.model_validate(self._platform.shown(self._id))

    @property
    def id(self) -> str:
        return str(self._id)

    @property
    def status(self) -> str:
        return str(self._run.status)

    @property
    def agent(self) -> str | None:
        return self._run.agent

    @property
    def step(self) -> str | None:
        return self._run.step

    @property
    def input(self) -> Json:
        return self._platform.store.load_payload(self._id, "input")

    @property
    def output(self) -> Json:
        return self._platform.store.load_payload(self._id, "output")

    @property
    def error(self) -> wire.RunError | None:
        return self.snapshot().error

    @property
    def usage(self) -> wire.Usage:
        return self.snapshot().usage

    @property
    def requires_action(self) -> wire.RequiredAction | None:
        """What a person is asked: by this run, or else by the oldest below it that asks."""
        return next((each.snapshot().requires_action for each in self._asking()), None)

    @property
    def path(self) -> list[str]:
        """The steps that a workflow's run has left, in order. Those within a body are on that body's own path."""
        return [event.data["step"] for event in self._platform.store.load_events(self._run, "step", own_only=True)]

    @property
    def children(self) -> list[Self]:
        return [self._of(each.id) for each in self._platform.tree(self._id) if each.parent_id == self._id]

    def events(self, type: str | None = None) -> list[wire.Event]:
        """Return the events of the run and of all below it."""
        events = (each for each in self._platform.events(self._id) if type in (None, each.type))
        return [wire.Event.model_validate(event_json(each)) for each in events]

    def result(self) -> Json:
        """Return the output. Raise `RunFailed`, with the tree as a note, unless the run has succeeded."""
        try:
            return self.snapshot().result()
        except wire.RunFailed as failure:
            failure.add_note(self.tree())
            raise

    def tree(self) -> str:
        """Return the run and all below it as text, a line each."""
        runs, children = self._platform.tree(self._id), defaultdict(list)
        for run in runs[1:MAX_RUNS_SHOWN]:
            children[run.parent_id].append(run)

        def lines(run: Run, depth: int) -> Iterator[str]:
            yield "  " * depth + self._of(run.id)._line()
            for child in children[run.id]:
                yield from lines(child, depth + 1)

        more = [f"… and {len(runs) - MAX_RUNS_SHOWN:,} more"] if len(runs) > MAX_RUNS_SHOWN else []
        return "\n".join([*lines(self._run, 0), *more])

    # Acting

    def approve(self, *, step: str | None = None, reason: str = "", by: str = APPROVER) -> Self:
        """Approve what the run, or the oldest run below it, asks. `step` chooses among several questions."""
        return self._decide(step, by, True, reason=reason)

    def deny(self, reason: str = "", *, step: str | None = None, by: str = APPROVER) -> Self:
        return self._decide(step, by, False, reason=reason)

    def answer(self, value: object, *, step: str | None = None, by: str = APPROVER) -> Self:
        """Answer an `ask` step, or an agent's `ask_person`."""
        return self._decide(step, by, True, output=as_payload(value))

    def signal(self, name: str, payload: object = None, *, by: str | None = None) -> Self:
        self._platform.control(self._user(by), self._id, signals.send, name, as_payload(payload))
        return self

    def cancel(self, *, by: str | None = None) -> Self:
        self._platform.control(self._user(by), self._id, control.cancel)
        return self

    def retry(self, *, by: str | None = None) -> Self:
        """Return the run that redoes only what did not succeed in this one, or in its latest retry."""
        return self._of(self._platform.retry(self._user(by), self._id))

    def fork(self, from_step: str, *, latest: bool = False, by: str | None = None) -> Self:
        """Return a new run that starts at one of this one's steps, with the outputs from before it."""
        return self._of(self._platform.fork(self._user(by), self._id, from_step, latest))

    @property
    def _run(self) -> Run:
        return self._platform.store.runs[self._id]

    def _of(self, run_id: UUID) -> Self:
        return type(self)(self._platform, run_id)

    def _user(self, name: str | None) -> Caller:
        return user(self._platform, name or self._run.username)

    def _asking(self, step: str | None = None) -> Iterator[Self]:
        for run in self._platform.tree(self._id):
            if run.action and step in (None, run.action.get("step") or run.step):
                yield self._of(run.id)

    def _decide(self, step: str | None, by: str, approve: bool, **decision: Json) -> Self:
        if (asking := next(self._asking(step), None)) is None:
            where = f" at step {step!r}" if step else ""
            raise Refusal(409, "not_awaiting_action", f"Nothing waits for a decision{where}:\n{self.tree()}")
        self._platform.control(self._user(by), asking._id, control.decide, approve, **decision)
        return self

    def _line(self) -> str:
        run = self._run
        place = f"{run.step}{'' if run.item is None else f'[{run.item}]'}: " if run.step else ""
        parts = [f"{place}{run.kind}/{run.label} {run.status}"]
        if path := run.kind != "agent" and self.path:
            parts.append(f"after {' > '.join(path[-20:])}")
        if run.error:
            parts.append(f"with {run.error['type']}: {run.error['message']}")
        elif run.action:
            parts.append(f"for {run.action['kind']} of {run.action.get('step') or run.action.get('tool') or run.label}")
        elif run.waiting_for:
            parts.append(f"({run.waiting_for['message']})")
        elif run.handoff_to_id:
            parts.append(f"and handed off to {self._of(run.handoff_to_id).agent}")
        elif run.is_final:
            text = json.dumps(self.output, ensure_ascii=False)
            parts.append(f"with {text[:MAX_VALUE_SHOWN]}{'…' * (len(text) > MAX_VALUE_SHOWN)}")
        return " ".join(parts)


def user(platform: InProcessPlatform, name: str) -> Caller:
    if name not in platform.users:
        raise LookupError(
            f"There is no user {name!r}{did_you_mean(name, platform.users)}. Add one with `Sandbox.user`."
        )
    return platform.users[name].admitted()


def as_payload(value: object) -> Json:
    """Return a value as the JSON that the API would get, or refuse it as the API would."""
    try:
        jsontext.check_limits(data := wire.plain(value))
    except jsontext.JsonError as error:
        raise Refusal(422, "invalid", f"The value {error}.") from None
    return data
