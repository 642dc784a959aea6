"""Group commit: the steps that a worker's threads have ready at the same moment share one transaction.

A step then costs no round trips of its own, and the lanes of a map do not queue for their stream's lock. Whatever
cannot share, for any reason, goes back to its own thread and gets a transaction to itself.
"""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from django.conf import settings

from apps.runs.runtime import engine
from ctxmesh.engine.core import Gone, Job, Unshared
from ctxmesh.engine.effects import InlineBudget

logger = logging.getLogger(__name__)

MAX_BATCH_SIZE = 50
MAX_TRIES = 20
"""How often a job is offered while another process has its stream locked. After that it waits for the lock itself."""
PAUSE_SECONDS = 0.002


@dataclass
class _Offer:
    namespace: str
    job: Job
    tries: int = 0
    result: Future[InlineBudget | Unshared] = field(default_factory=Future)


class BatchCommitter:
    def __init__(self, has_company: Callable[[], bool]) -> None:
        """`has_company` says whether any other thread could have a step to share."""
        self._has_company = has_company
        self._waiting: dict[str, deque[_Offer]] = {}
        self._arrival = threading.Condition(threading.Lock())
        # Steps that wait for a lock hold connections. One namespace's may hold only half of them.
        share = max(1, settings.DATABASE_POOL_SIZE // 2)
        self._shares_of_pool: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(share))
        threading.Thread(target=self._serve_forever, name="committer", daemon=True).start()

    def commit(self, namespace: str, job: Job) -> InlineBudget:
        """Commit the step, in a shared transaction if possible, and return its budget with the next call to make."""
        if self._has_company():
            self._add(offer := _Offer(namespace, job))
            if isinstance(result := offer.result.result(), InlineBudget):
                return result
        try:
            return engine.commit(job, self._shares_of_pool[namespace])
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
            self._serve(self._next_batch())

    def _serve(self, batch: list[_Offer]) -> None:
        try:
            results = engine.commit_shared([offer.job for offer in batch])
        except Exception as error:
            logger.info("A shared transaction failed: %r", error)
            results = [Unshared.ALONE] * len(batch)
        for offer, result in zip(batch, results, strict=True):
            offer.tries += 1
            if result is Unshared.LOCKED and offer.tries < MAX_TRIES:
                self._add(offer)
            else:
                offer.result.set_result(result)
        if all(result is Unshared.LOCKED for result in results):
            time.sleep(PAUSE_SECONDS)
