"""Group commit: the steps that a worker's tasks have ready at the same moment share one transaction.

A step then costs no round trips of its own, and the lanes of a map do not queue for their stream's lock. Whatever
cannot share, for any reason, gets a thread and a transaction to itself.
"""

import asyncio
import logging
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from django.conf import settings

from apps.runs.runtime import engine
from apps.runs.worker import calls
from ctxmesh.engine.core import Job, Unshared
from ctxmesh.engine.effects import InlineBudget
from ctxmesh.engine.store import Gone

logger = logging.getLogger(__name__)

MAX_BATCH_SIZE = 50
MAX_TRIES = 20
"""How often a job is offered while another process has its stream locked. After that it waits for the lock itself."""
PAUSE_SECONDS = 0.002
MAX_GATHERING_SECONDS = 0.03
IDLE_PASS_SECONDS = 0.0001
"""A pass of the event loop that is quicker than this has found nothing to do."""


@dataclass
class _Offer:
    namespace: str
    job: Job
    result: asyncio.Future[InlineBudget | Unshared]
    tries: int = 0


class BatchCommitter:
    def __init__(self) -> None:
        self._waiting: dict[str, deque[_Offer]] = {}
        self._arrival = threading.Condition(threading.Lock())
        # Steps that wait for a lock hold connections. One namespace's may hold only half of them.
        share = max(1, settings.DATABASE_POOL_SIZE // 2)
        self._shares_of_pool: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(share))
        threading.Thread(target=self._serve_forever, name="committer", daemon=True).start()

    async def commit(self, namespace: str, job: Job) -> InlineBudget:
        """Commit the step, in a shared transaction if possible, and return its budget with the next call to make."""
        self._add(offer := _Offer(namespace, job, calls.loop().create_future()))
        if isinstance(result := await offer.result, InlineBudget):
            return result
        gate = self._shares_of_pool[namespace]
        try:
            return await calls.in_thread(namespace, lambda: engine.commit(job, gate))
        except Gone:
            return InlineBudget()

    def _add(self, offer: _Offer) -> None:
        with self._arrival:
            self._waiting.setdefault(offer.namespace, deque()).append(offer)
            self._arrival.notify()

    def _next_batch(self) -> list[_Offer]:
        """Wait for offers, and take them from each namespace in turn."""
        batch: list[_Offer] = []
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting)
            while self._waiting and len(batch) < MAX_BATCH_SIZE:
                offers = self._waiting.pop(next(iter(self._waiting)))
                batch.append(offers.popleft())
                if offers:
                    self._waiting[offers[0].namespace] = offers
        return batch

    def _serve_forever(self) -> None:
        while True:
            self._serve(batch := self._next_batch())
            if len(batch) > 1:
                calls.submit(self._gather()).result()

    async def _gather(self) -> None:
        """Let offers pile up for as long as the event loop has other work.

        The two threads share one interpreter, so committing sooner would make more transactions and no more progress.
        """
        ends = time.monotonic() + MAX_GATHERING_SECONDS
        while sum(map(len, self._waiting.values())) < MAX_BATCH_SIZE and (began := time.monotonic()) < ends:
            await asyncio.sleep(0)
            if time.monotonic() - began < IDLE_PASS_SECONDS:
                return

    def _serve(self, batch: list[_Offer]) -> None:
        try:
            results = engine.commit_shared([offer.job for offer in batch])
        except Exception as error:
            logger.info("A shared transaction failed: %r", error)
            results = [Unshared.ALONE] * len(batch)
        served = []
        for offer, result in zip(batch, results, strict=True):
            offer.tries += 1
            if result is Unshared.LOCKED and offer.tries < MAX_TRIES:
                self._add(offer)
            else:
                served.append((offer, result))
        calls.loop().call_soon_threadsafe(_deliver, served)
        if all(result is Unshared.LOCKED for result in results):
            time.sleep(PAUSE_SECONDS)


def _deliver(served: list[tuple[_Offer, InlineBudget | Unshared]]) -> None:
    for offer, result in served:
        offer.result.set_result(result)
