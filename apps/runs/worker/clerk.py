"""Group commit: the steps that a worker's threads have ready at the same moment share one transaction.

A step then costs no round trips of its own, and the lanes of a map do not queue for their tree's lock. Whatever
cannot share, for any reason, goes back to its own thread and gets a transaction to itself.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from uuid import UUID

from django.conf import settings

from apps.core import connections
from apps.runs.engine import concurrency, locking, transitions
from apps.runs.engine.tree import Shift, Tree
from apps.runs.models import Run

logger = logging.getLogger(__name__)

MAX_BATCH_SIZE = 50
MAX_TRIES = 20
"""For a stream that another process has locked. After that the job waits for the lock by itself."""
PAUSE_SECONDS = 0.002


@dataclass
class Job:
    namespace: str
    run_id: UUID
    shift: Shift
    action: Callable[[Tree, Run], None]
    """It is called again if its transaction is rolled back."""
    tries: int = 0
    shared: Future[Shift | None] = field(default_factory=Future)

    def do(self, tree: Tree) -> Shift:
        tree.shift = replace(self.shift)
        self.action(tree, tree.get(self.run_id))
        transitions.settle(tree)
        return tree.shift


class Clerk:
    def __init__(self, has_company: Callable[[], bool]) -> None:
        """`has_company` says whether any other thread could have a step to share."""
        self._has_company = has_company
        self._waiting: dict[str, deque[Job]] = {}
        self._unshared: set[str] = set()
        self._shares: dict[str, threading.Semaphore] = {}
        self._arrival = threading.Condition(threading.Lock())
        threading.Thread(target=self._serve_forever, name="clerk", daemon=True).start()

    def commit(self, job: Job) -> Shift:
        """The job's shift, as the committed job left it."""
        if job.namespace not in self._unshared and self._has_company():
            self._add(job)
            if shift := job.shared.result():
                return shift
        share = self._share_of_pool(job.namespace)
        with share, connections.borrowed(), suppress(locking.Unavailable), locking.tree_of(job.run_id) as tree:
            if concurrency.has_fleet_limits(tree.catalog):
                self._unshared.add(job.namespace)
            else:
                self._unshared.discard(job.namespace)
            return job.do(tree)
        return job.shift

    def _share_of_pool(self, namespace: str) -> threading.Semaphore:
        """Steps that wait for a lock hold connections. One namespace's may hold only half of them."""
        if namespace not in self._shares:
            self._shares.setdefault(namespace, threading.Semaphore(max(1, settings.DATABASE_POOL_SIZE // 2)))
        return self._shares[namespace]

    def _add(self, job: Job) -> None:
        with self._arrival:
            self._waiting.setdefault(job.namespace, deque()).append(job)
            self._arrival.notify()

    def _next_batch(self) -> list[Job]:
        """Namespaces take turns."""
        batch: list[Job] = []
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting)
            while self._waiting and len(batch) < MAX_BATCH_SIZE:
                jobs = self._waiting.pop(next(iter(self._waiting)))
                batch.append(jobs.popleft())
                if jobs:
                    self._waiting[jobs[0].namespace] = jobs
        return batch

    def _serve_forever(self) -> None:
        while True:
            self._serve(self._next_batch())

    def _serve(self, batch: list[Job]) -> None:
        results: dict[int, Shift | None]
        try:
            with connections.borrowed(), locking.trees_of([job.run_id for job in batch]) as trees:
                results = {
                    index: None if concurrency.has_fleet_limits(tree.catalog) else job.do(tree)
                    for index, job in enumerate(batch)
                    if (tree := trees.get(job.run_id))
                }
        except Exception as error:
            logger.info("A shared transaction failed: %r", error)
            results = dict.fromkeys(range(len(batch)))
        for index, job in enumerate(batch):
            job.tries += 1
            if index in results or job.tries == MAX_TRIES:
                job.shared.set_result(results.get(index))
            else:
                self._add(job)
        if not results:
            time.sleep(PAUSE_SECONDS)
