"""Sharing the API's few threads, so that the blocked or slow requests of one user or namespace cannot take them all.

A request waits for its credential's share before it gets a thread. Its user and its namespace are known only once it
runs, so it claims their shares then. If one is full, the request is unwound and gives up its thread, and it starts
again when that share has room. A claim must therefore come before the request has committed anything.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from ctxmesh import schemas

T = TypeVar("T")
Kind = Literal["credential", "user", "namespace"]
"""A job takes at most one share of each kind, in this order, so jobs never wait for each other in a circle."""
Share = tuple[Kind, Hashable]


@dataclass
class _Job:
    executor: "FairExecutor"
    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)
    shares: dict[Kind, Hashable] = field(default_factory=dict)


class _ShareFull(BaseException):
    """Unwinds a job. It is no `Exception`, so that Django and DRF do not turn it into a response."""


_job: ContextVar[_Job | None] = ContextVar("job", default=None)


class FairExecutor:
    """A thread pool of which a credential or a user gets at most half, and a namespace three quarters."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        half, most = max(1, threads // 2), max(1, threads * 3 // 4)
        self._sizes: dict[Kind, int] = {"credential": half, "user": half, "namespace": most}
        self._lock = threading.Lock()
        self._taken: Counter[Share] = Counter()
        self._waiting: dict[Share, deque[_Job]] = {}

    def submit(self, function: Callable[[], T], credential: Hashable | None = None) -> Future[T]:
        """Run the function on a thread. The process's own work has no credential, and waits for no share."""
        job = _Job(self, function)
        if credential is None or self._take(job, ("credential", credential), or_wait=True):
            self._pool.submit(self._run, job)
        return job.future

    def _take(self, job: _Job, share: Share, or_wait: bool) -> bool:
        kind, owner = share
        with self._lock:
            if self._taken[share] < self._sizes[kind]:
                self._taken[share] += 1
                job.shares[kind] = owner
                return True
            if or_wait:
                self._waiting.setdefault(share, deque()).append(job)
            return False

    def _run(self, job: _Job) -> None:
        running, checking = _job.set(job), schemas.namespace.set(None)
        try:
            result = None if job.future.cancelled() else job.function()
        except _ShareFull as full:
            if self._take(job, full.args[0], or_wait=True):
                self._pool.submit(self._run, job)
        except BaseException as error:
            self._finish(job, job.future.set_exception, error)
        else:
            self._finish(job, job.future.set_result, result)
        finally:
            _job.reset(running)
            schemas.namespace.reset(checking)

    def _finish(self, job: _Job, settle: Callable[[Any], None], outcome: object) -> None:
        """Settle the job's future, and hand each of its shares to the job that has waited longest for it."""
        with suppress(InvalidStateError):  # it was cancelled
            settle(outcome)
        with self._lock:
            for share in job.shares.items():
                if waiting := self._waiting.get(share):
                    successor = waiting.popleft()
                    successor.shares[share[0]] = share[1]
                    self._pool.submit(self._run, successor)
                    if not waiting:
                        del self._waiting[share]
                elif self._taken[share] > 1:
                    self._taken[share] -= 1
                else:
                    del self._taken[share]


def claim_user(user_id: int) -> None:
    """Count this thread against the user's share. Outside a `FairExecutor` it does nothing."""
    if (job := _job.get()) and "namespace" not in job.shares:
        _claim(job, "user", user_id)


def claim_namespace(namespace: str) -> None:
    """Count this thread against the namespace's share. Call it only for someone who has access there."""
    if job := _job.get():
        _claim(job, "namespace", namespace)
        schemas.namespace.set(namespace)


def has_namespace() -> bool:
    """Tell whether this job holds a namespace's share, as it does from its start once it has had to wait for one."""
    return (job := _job.get()) is not None and "namespace" in job.shares


def _claim(job: _Job, kind: Kind, owner: Hashable) -> None:
    if kind not in job.shares and not job.executor._take(job, (kind, owner), or_wait=False):
        raise _ShareFull((kind, owner))
