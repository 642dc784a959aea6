"""One worker: what its Celery tasks do, and the threads that run beside them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.db import InterfaceError, OperationalError

from apps.core.periodic import PeriodicTask
from apps.runs import models, pubsub, retention
from apps.runs.dispatch import publisher
from apps.runs.runtime import hooks
from apps.runs.worker import calls, sweeper
from apps.runs.worker.calls import CallsInFlight, Lease
from apps.runs.worker.committer import BatchCommitter
from apps.runs.worker.heartbeat import Heartbeat
from apps.runs.worker.scheduler import Scheduler, postpone
from apps.runs.worker.slots import Slots
from ctxmesh.engine import transitions
from ctxmesh.engine.core import Job
from ctxmesh.engine.effects import Claim, Effects, ExecuteMessage, InlineBudget, ResumeMessage
from ctxmesh.engine.transaction import NewerVersion
from ctxmesh.workflow.cel.parser import load_grammar

logger = logging.getLogger(__name__)

MAX_ADVANCES = 100
"""Bounds one transaction, when a workflow goes from step to step without calling anything."""
MAX_TAKEOVERS_AT_ONCE = 200
"""Bounds the claims that the event loop has yet to act on, so that a takeover does not hold up its other calls."""


class Worker:
    def __init__(self, slots: int) -> None:
        self.id = uuid4()
        self.slots = Slots(self.id, slots)
        self._calls = CallsInFlight()
        self._heartbeat = Heartbeat(self.id, self.slots, self._calls)
        self._committer = BatchCommitter()
        self._scheduler = Scheduler()
        self._advances = MAX_ADVANCES if settings.TIME_SLICE_SECONDS else 0
        self._starting: set[ExecuteMessage] = set()
        self._takeovers: dict[Lease, asyncio.Task[None]] = {}
        self._taking_over = asyncio.Semaphore(MAX_TAKEOVERS_AT_ONCE)
        self._out_of_grace = False
        self._stopped = threading.Event()

    # The tasks. Each returns the `resume` that is to follow it, if one is.

    async def execute(self, message: ExecuteMessage) -> ResumeMessage | None:
        """Advance a run that is due, and make the calls that follow within the time slice."""
        if message in self._starting:  # it was sent again because its step takes so long to compute
            return None
        began, namespace = time.monotonic(), message.namespace
        with self.slots.taken(namespace) as granted:
            budget = InlineBudget()
            self._starting.add(message)
            try:
                if granted:
                    action = partial(transitions.execute, message=message)
                    budget = await self._try(namespace, Job(UUID(message.run_id), action, self._budget(has_slot=True)))
            finally:
                self._starting.discard(message)
                self.slots.report(taken=message)
            if not granted:
                publisher.publish(Effects(backlogged={namespace}))
            return await self._make_calls(namespace, budget, began)

    async def resume(self, message: ResumeMessage) -> ResumeMessage | None:
        """Advance a run whose wait is over. It makes the next call too, unless other runs queue for its slot."""
        began, namespace = time.monotonic(), message.namespace
        with self.slots.taken(namespace) as granted:
            is_wanted = publisher.has_backlog() and self.slots.in_use >= self.slots.size
            budget = self._budget(has_slot=granted and bool(self._advances) and not is_wanted)
            budget = await self._try(namespace, Job(UUID(message.run_id), transitions.resume, budget))
            return await self._make_calls(namespace, budget, began)

    async def _make_calls(self, namespace: str, budget: InlineBudget, began: float) -> ResumeMessage | None:
        while claim := budget.claim:
            with self._calls.holding(Lease(claim.run_id, claim.attempt)):
                budget = await self._call(namespace, claim, began)
        return budget.callback

    async def _call(self, namespace: str, claim: Claim, task_began: float) -> InlineBudget:
        """Make one call, and record its answer."""
        call_began, lease = time.monotonic(), Lease(claim.run_id, claim.attempt)
        if self._out_of_grace:  # the claim was still being committed when the others were aborted
            return await self._abandon(namespace, claim)
        try:
            answer = await hooks.perform(claim.work, partial(self._calls.wait_for, lease))
        except asyncio.CancelledError:
            return await self._abandon(namespace, claim)
        if self._is_within_slice(task_began, call_began):
            budget = self._budget(has_slot=True)
        else:  # this only records the answer, and the callback moves the parent on
            budget = InlineBudget(can_call_back=True)
        record = partial(transitions.take_answer, claim=claim, answer=answer)
        return await self._insist(namespace, Job(claim.run_id, record, budget))

    async def _insist(self, namespace: str, job: Job) -> InlineBudget:
        """Commit what has been paid for, even if that means waiting out a restart of the database."""
        while True:
            try:
                return await self._committer.commit(namespace, job)
            except (OperationalError, InterfaceError) as error:
                if self._out_of_grace:
                    raise
                logger.warning("Cannot record the call of run %s yet: %s", job.run_id, error)
                await asyncio.sleep(0.5)
            except NewerVersion as error:
                if not job.budget.advances:
                    raise
                logger.warning("What follows run %s is left for a newer worker: %s", job.run_id, error)
                job.budget = InlineBudget()

    async def _abandon(self, namespace: str, claim: Claim) -> InlineBudget:
        """Count what a call that was aborted had used, and hand it back if that is because this worker is stopping."""
        if used := claim.work.usage:
            charge = partial(transitions.charge, attempt=claim.attempt, used=used)
            await self._insist(namespace, Job(claim.run_id, charge))
        if self._out_of_grace:
            hand_back = partial(transitions.requeue, attempt=claim.attempt, worker_lost=False)
            await self._try(namespace, Job(claim.run_id, hand_back))
        return InlineBudget()

    def _budget(self, has_slot: bool) -> InlineBudget:
        return InlineBudget(self._advances, self.id if has_slot else None, can_call_back=True)

    def _is_within_slice(self, task_began: float, call_began: float) -> bool:
        """While other slots are free, nothing waits for this one, so only a slow call ends the time slice."""
        began = task_began if self.slots.in_use >= self.slots.size else call_began
        return time.monotonic() - began < settings.TIME_SLICE_SECONDS and not self.slots.draining

    async def _try(self, namespace: str, job: Job) -> InlineBudget:
        try:
            return await self._committer.commit(namespace, job)
        except (OperationalError, InterfaceError) as error:
            logger.warning("Cannot move run %s on yet; the sweeper will send it again: %s", job.run_id, error)
        except NewerVersion as error:
            logger.warning("Cannot move run %s on; it is left for a newer worker: %s", job.run_id, error)
            await calls.in_thread(namespace, partial(postpone, job.run_id))
        return InlineBudget()

    # Taking over from a worker that is lost. It takes no message, so thousands of calls move in seconds.

    def _take_over_all(self, lost: dict[Lease, str]) -> None:
        for lease, namespace in lost.items():
            if lease not in self._takeovers:
                self._takeovers[lease] = asyncio.create_task(self._take_over(namespace, lease))

    async def _take_over(self, namespace: str, lost: Lease) -> None:
        """Make the call here if there is a slot for it, and otherwise queue it for the fleet."""
        began, requeue = time.monotonic(), partial(transitions.requeue, attempt=lost.attempt, worker_lost=True)
        try:
            with ExitStack() as slot:
                async with self._taking_over:
                    budget = self._budget(has_slot=slot.enter_context(self.slots.taken(namespace)))
                    budget = await self._try(namespace, Job(lost.run_id, requeue, budget))
                if callback := await self._make_calls(namespace, budget, began):
                    publisher.publish(Effects(resumes=[callback]))
        except Exception:
            logger.exception("The call of run %s failed after it was taken over", lost.run_id)
        finally:
            del self._takeovers[lost]

    async def _finish_takeovers(self) -> None:
        while self._takeovers:
            await asyncio.wait(self._takeovers.values())

    # Starting and stopping

    def start(self) -> None:
        self._heartbeat.beat()  # before any claim, or another worker would take that for lost
        listeners: dict[str, Callable[[Any], None]] = {
            pubsub.ABORTS: self._calls.abort_runs,
            pubsub.TIMERS: self._scheduler.look_now,
        }
        self._listeners = [calls.submit(pubsub.listen(channel, handle)) for channel, handle in listeners.items()]
        tasks = [
            PeriodicTask(self._heartbeat.beat, self._heartbeat.interval),
            PeriodicTask(self._tend_leases, self._heartbeat.interval),
            PeriodicTask(self._scheduler.fire_timers, 0),
            PeriodicTask(sweeper.unpark_runs, 2),
            PeriodicTask(retention.prune, 600),
            PeriodicTask(load_grammar, None),  # or the first step would, with its stream locked
            *hooks.periodic_tasks,
        ]
        if settings.SWEEP_SECONDS:
            tasks.append(PeriodicTask(sweeper.sweep, settings.SWEEP_SECONDS))
        for task in tasks:
            task.start(self._stopped)

    def drain(self) -> None:
        """Start no more calls, and abort those that outlast the grace period."""
        self.slots.draining = True
        self.slots.report()
        timer = threading.Timer(settings.GRACE_SECONDS, self._abort_all)
        timer.daemon = True
        timer.start()

    def stop(self) -> None:
        if self.slots.draining:  # Celery has waited only for its own tasks
            calls.submit(self._finish_takeovers()).result()
        self._stopped.set()
        calls.submit(calls.stop()).result()
        publisher.flush()
        with suppress(OperationalError):
            models.Worker.objects.filter(id=self.id).delete()

    @property
    def is_healthy(self) -> bool:
        return self._heartbeat.is_fresh and self.slots.on_offer > 0 and not publisher.is_failing()

    def _tend_leases(self) -> None:
        self.slots.report()
        sweeper.requeue(list(self._heartbeat.dropped))
        if self._heartbeat.is_steady:
            sweeper.shorten_leases_of_disconnected(max(settings.LEASE_SECONDS / 4, 2 * self._heartbeat.interval))
            if lost := sweeper.calls_of_lost_workers(lambda: self._heartbeat.is_steady):
                calls.loop().call_soon_threadsafe(self._take_over_all, lost)

    def _abort_all(self) -> None:
        self._out_of_grace = True
        self._calls.abort(self._calls.held())
