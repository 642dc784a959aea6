"""The way into the engine. Each method makes one transaction: lock, act, settle, save, and then publish the effects."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from threading import BoundedSemaphore
from typing import Any, TypeVar
from uuid import UUID

from ctxmesh.engine import agent_requests, ids, transitions, workflow_requests
from ctxmesh.engine.agents.executor import AgentExecutor
from ctxmesh.engine.effects import InlineBudget
from ctxmesh.engine.runs import Run
from ctxmesh.engine.store import Gone, Stream
from ctxmesh.engine.transaction import Deferred, Environment, LimitBusy, Transaction, UnitOfWork
from ctxmesh.engine.workflows import planning
from ctxmesh.engine.workflows.executor import WorkflowExecutor

T = TypeVar("T")

MAX_COSTLY_AT_ONCE = 2
"""How many costly computations one namespace may have under way in a process."""
_OPEN = nullcontext()


@dataclass
class Job:
    """Something to do to one run. Its action is called afresh whenever its transaction has to be made again."""

    run_id: UUID
    action: Callable[[UnitOfWork, Run], object]
    budget: InlineBudget = field(default_factory=InlineBudget)
    computed: dict[Hashable, Callable[[], Any]] = field(default_factory=dict)


class Unshared(Enum):
    """Why a job was left out of a shared transaction."""

    LOCKED = auto()
    """Another transaction holds its stream, or the stream is gone. The next shared one may take it."""
    ALONE = auto()
    """It needs a transaction of its own."""


class Engine:
    def __init__(self, env: Environment) -> None:
        self.env = env
        env.executors[agent_requests.EXECUTOR] = AgentExecutor()
        env.executors[workflow_requests.EXECUTOR] = WorkflowExecutor()
        env.executors[planning.EXECUTOR] = planning.PlannerExecutor()
        self._costly: dict[str, BoundedSemaphore] = defaultdict(lambda: BoundedSemaphore(MAX_COSTLY_AT_ONCE))

    def new_id(self) -> UUID:
        return ids.new_id(self.env.clock(), self.env.random)

    def on_new_stream(self, namespace: str, action: Callable[[UnitOfWork], T], revision: str | None = None) -> T:
        """Act on a new stream. A caller that has just read the namespace's revision passes that, to save a query."""

        def new_stream() -> Stream:
            return Stream(self.new_id(), namespace, catalog_revision=revision)

        return self._transact(new_stream, action, InlineBudget(), {})[0]

    def on_stream(self, stream_id: UUID, action: Callable[[UnitOfWork], T]) -> T:
        return self._transact(lambda: self.env.store.lock_stream(stream_id), action, InlineBudget(), {})[0]

    def on_run(self, run_id: UUID, action: Callable[[UnitOfWork, Run], T]) -> T:
        return self._transact(self._locker(run_id), lambda uow: action(uow, uow.get(run_id)), InlineBudget(), {})[0]

    def commit(self, job: Job, gate: AbstractContextManager[object] = _OPEN) -> InlineBudget:
        """Do a job in a transaction of its own, inside `gate`, and return what is left of its budget."""

        def action(uow: UnitOfWork) -> None:
            job.action(uow, uow.get(job.run_id))

        return self._transact(self._locker(job.run_id), action, job.budget, job.computed, gate)[1]

    def commit_shared(self, jobs: Sequence[Job]) -> list[InlineBudget | Unshared]:
        """Do many jobs in one transaction, which waits for no lock, and return what became of each.

        A job that raises takes only its own stream out of the transaction.
        """
        store, run_ids = self.env.store, [job.run_id for job in jobs]
        with store.transaction(), ExitStack() as stack:
            streams = store.lock_streams_of(run_ids, wait=False)
            transaction = stack.enter_context(closing(Transaction(self.env, may_wait=False)))
            for stream in streams:
                transaction.open(stream)
            units: dict[UUID, UnitOfWork] = {}
            for run in store.load_runs(run_ids) if transaction.units else ():
                if uow := transaction.units.get(run.stream_id):
                    uow.adopt([run])
                    units[run.id] = uow
            done: dict[int, InlineBudget] = {}
            for index, job in enumerate(jobs):
                if (uow := units.get(job.run_id)) and uow.stream.id in transaction.units:
                    try:
                        uow.budget, uow.computed = replace(job.budget), job.computed
                        job.action(uow, uow.get(job.run_id))
                        transitions.settle(uow)
                        done[index] = uow.budget
                    except store.errors:
                        raise
                    except Exception:  # it is met again, and dealt with, in the job's own transaction
                        transaction.drop(uow)
            transaction.save()
            saved = set(transaction.units)

        def result(index: int, job: Job) -> InlineBudget | Unshared:
            if job.run_id not in units:
                return Unshared.LOCKED
            return done[index] if units[job.run_id].stream.id in saved else Unshared.ALONE

        return [result(index, job) for index, job in enumerate(jobs)]

    def throttle(self, namespace: str) -> BoundedSemaphore:
        """Return what to hold during a costly computation, so that one namespace cannot take a whole process."""
        return self._costly[namespace]

    def _locker(self, run_id: UUID) -> Callable[[], Stream | None]:
        return lambda: next(iter(self.env.store.lock_streams_of([run_id], wait=True)), None)

    def _transact(
        self,
        lock: Callable[[], Stream | None],
        action: Callable[[UnitOfWork], T],
        budget: InlineBudget,
        computed: dict[Hashable, Callable[[], Any]],
        gate: AbstractContextManager[object] = _OPEN,
    ) -> tuple[T, InlineBudget]:
        while True:
            with gate, self.env.store.transaction():
                if (stream := lock()) is None:
                    raise Gone
                with closing(Transaction(self.env, may_wait=True)) as transaction:
                    uow = transaction.open(stream)
                    uow.budget, uow.computed = replace(budget), computed
                    try:
                        result = action(uow)
                        transitions.settle(uow)
                    except LimitBusy:
                        continue
                    except Deferred as raised:  # nothing has been written, so there is nothing to roll back
                        deferred = raised
                    else:
                        transaction.save()
                        return result, uow.budget
            with self.throttle(deferred.namespace):
                computed[deferred.key] = self._outcome_of(deferred.compute)

    def _outcome_of(self, compute: Callable[[], T]) -> Callable[[], T]:
        """Compute now, and return a function that gives the same result, or raises the same error, at no cost."""
        try:
            result = compute()
        except self.env.store.errors:
            raise
        except Exception as error:
            failure = error

            def fail() -> T:
                raise failure

            return fail
        return lambda: result
