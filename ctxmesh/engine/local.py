"""The whole platform's part in running the engine, played in one thread with no server and with a clock of its own."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random
from uuid import UUID

from ctxmesh.engine import transitions
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Reply, TimedOut
from ctxmesh.engine.conversations import state
from ctxmesh.engine.conversations.executor import TurnExecutor
from ctxmesh.engine.core import Engine, Job
from ctxmesh.engine.effects import Claim, Effects, ExecuteMessage, InlineBudget, Timer
from ctxmesh.engine.memory import MemoryConversations, MemoryStore
from ctxmesh.engine.transaction import Environment

_WORKER_ID = UUID(int=1)


class LocalRuntime:
    """It stands in for the broker, the timers and a worker. Nothing happens until `run_until_idle` or `sleep`.

    `call` answers for the agents. If it returns None, the call stays in `in_flight` until `answer` or its deadline.
    """

    def __init__(self, call: Callable[[Invocation], Reply | None], seed: int = 0, advances: int = 100) -> None:
        """`advances` is the inline budget of each step. With 0, every step goes by message."""
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.store = MemoryStore()
        self.conversations = MemoryConversations(self.store)
        self.turns = TurnExecutor(self.conversations)
        self.engine = Engine(Environment(self.store, lambda: self.now, Random(seed), self._publish))
        self.engine.env.executors[state.EXECUTOR] = self.turns
        self.in_flight: dict[UUID, Claim] = {}
        """By run."""
        self._call = call
        self._budget = InlineBudget(advances, _WORKER_ID)
        self._queue: deque[Callable[[], None]] = deque()
        self._timers: list[Timer] = []

    def run_until_idle(self) -> None:
        """Do all that can be done without time passing."""
        while self._queue:
            self._queue.popleft()()

    def sleep(self, seconds: float) -> None:
        """Let time pass, and do all that comes due on the way."""
        self.sleep_until(self.now + timedelta(seconds=seconds))

    def sleep_until(self, end: datetime) -> None:
        self.run_until_idle()
        while self._timers and self._timers[0].at <= end:
            timer = heapq.heappop(self._timers)
            self.now = max(self.now, timer.at)
            self._wake(timer.run_id)
            self.run_until_idle()
        self.now = max(self.now, end)

    @property
    def next_timer(self) -> datetime | None:
        return self._timers[0].at if self._timers else None

    def set_timer(self, timer: Timer) -> None:
        heapq.heappush(self._timers, timer)

    def advance(self, run_id: UUID) -> None:
        """Deliver the message of one run that is due, or will be, ahead of its turn."""
        message = ExecuteMessage.of(self.store.runs[run_id])
        self._commit(Job(run_id, partial(transitions.execute, message=message), self._budget))

    def answer(self, run_id: UUID, reply: Reply) -> None:
        """Answer a call that is in flight."""
        claim = self.in_flight.pop(run_id)
        assert isinstance(claim.work, Invocation)
        answer = claim.work.reply_check.apply(reply)
        budget = self._budget if self._budget.advances else replace(self._budget, worker_id=None)
        self._commit(Job(run_id, partial(transitions.take_answer, claim=claim, answer=answer), budget))

    def _publish(self, effects: Effects) -> None:
        for run_id in effects.aborts:
            self.in_flight.pop(run_id, None)
        for timer in effects.timers_set:  # one that is cleared is left to fire, and finds nothing to do
            self.set_timer(timer)
        self._send([*effects.executes, *(self._due(effects.backlogged) if effects.backlogged else ())])
        for message in effects.resumes:
            self._queue.append(partial(self._commit, Job(UUID(message.run_id), transitions.resume, self._budget)))

    def _send(self, messages: Sequence[ExecuteMessage]) -> None:
        for message in messages:
            job = Job(UUID(message.run_id), partial(transitions.execute, message=message), self._budget)
            self._queue.append(partial(self._commit, job))

    def _due(self, namespaces: set[str]) -> list[ExecuteMessage]:
        runs = (run for run in self.store.runs.values() if run.namespace in namespaces)
        return [ExecuteMessage.of(run) for run in runs if run.due_at and run.due_at <= self.now]

    def _wake(self, run_id: UUID) -> None:
        if self.store.runs[run_id].is_final:
            return
        self.engine.on_run(run_id, transitions.expire)
        run, claim = self.store.runs[run_id], self.in_flight.get(run_id)
        if claim and _deadline(claim) <= self.now:
            self.answer(run_id, TimedOut())
        elif run.due_at and run.due_at <= self.now:
            self._send([ExecuteMessage.of(run)])

    def _commit(self, job: Job) -> None:
        if claim := self.engine.commit(job).claim:
            self.in_flight[claim.run_id] = claim
            self.set_timer(Timer(_deadline(claim), claim.run_id))
            assert isinstance(claim.work, Invocation)
            if (reply := self._call(claim.work)) is not None:
                self._queue.append(partial(self._deliver, claim, reply))

    def _deliver(self, claim: Claim, reply: Reply) -> None:
        if self.in_flight.get(claim.run_id) is claim:
            self.answer(claim.run_id, reply)


def _deadline(claim: Claim) -> datetime:
    assert isinstance(claim.work, Invocation)
    return datetime.fromtimestamp(claim.work.until, UTC)
