"""PostgreSQL's part: the engine's `MemoryStore`, with commits that fail, busy locks, and the worker's queries.

A transaction is one event, as the lock of its stream makes it.
"""

import asyncio
from collections import defaultdict
from contextlib import contextmanager

from django.db import OperationalError

from apps.runs import queries
from ctxmesh.engine import budgets
from ctxmesh.engine.memory import MemoryConversations, MemoryStore

UNSUCCESSFUL = ("cancelled", "expired", "failed")


class Rows(list):
    def fetchall(self):
        return self


class Database(MemoryStore):
    errors = (OperationalError,)

    def __init__(self, timeline, chance, resources):
        super().__init__()
        self.catalogs, self.agent_revisions = resources.catalogs, resources.agent_revisions
        self.conversations = MemoryConversations(self)
        self.down_until = 0
        self.unfinished, self.pin_ids = {}, set()
        self.readers = defaultdict(list)
        """By stream, the futures of those who wait for its next event."""
        self._timeline, self._chance = timeline, chance
        self._leases, self._stale_rows = {}, defaultdict(Rows)
        self._is_open = self._has_saved = False

    @contextmanager
    def transaction(self):
        if self._is_open:
            yield
            return
        process = self._connect()
        self._is_open, self._has_saved, self._after_commit = True, False, []
        try:
            yield
        finally:
            self._is_open = False
        if self._has_saved and self._chance.happens("commit.after") and process.strike() != "frozen":
            raise OperationalError("The answer to the commit was lost.")
        for callback in self._after_commit:
            callback()

    def lock_streams_of(self, run_ids, wait):
        streams = super().lock_streams_of(run_ids, wait)
        return streams if wait else [each for each in streams if not self._chance.happens("stream.locked")]

    def lock_limit(self, name, wait):
        return wait or not self._chance.happens("limit.locked")

    def save(self, changes):
        if not self._has_saved and self._chance.happens("commit.before"):
            asyncio.get_running_loop().strike()
            raise OperationalError("The transaction was rolled back.")
        super().save(changes)
        self._has_saved = True
        self.pin_ids.update(pin.id for pin in changes.pins)
        runs = [self.runs[run.id] for run in (*changes.created, *changes.loaded)]
        for run in runs:
            self.unfinished[run.id] = run
            if run.is_final:
                del self.unfinished[run.id]
        for run in runs:
            self._hold_to_constraints(run)
        for stream in changes.streams:
            for reader in self.readers.pop(stream.id, ()):
                if not reader.done():
                    reader.set_result(None)

    def _hold_to_constraints(self, run):
        """These are the table's CHECK constraints, and a limit that spans streams, which no user's view would show."""
        assert run.is_final == bool(run.finished_at), run
        assert not (run.is_final and (run.open_children or run.due_at or run.deadline)), run
        assert (run.status == "running") == bool(run.worker_id), run
        assert (run.status in UNSUCCESSFUL) == bool(run.error), run
        assert (run.status == "requires_action") == bool(run.action), run
        assert 0 <= run.open_children <= run.children, run
        if run.worker_id and (cap := budgets.max_concurrency(self.catalogs[run.namespace], run.agent)):
            assert self.count_running(run.namespace, run.agent) <= cap, f"{run.agent} is past its maxConcurrency"

    # What a worker asks outside the engine

    def renew_lease(self, worker_id, seconds):
        """Return the claims that the worker has."""
        self._leases[worker_id] = self._connect(), self._timeline.seconds + seconds
        return [(run.id, run.attempt) for run in self.unfinished.values() if run.worker_id == worker_id]

    def due_runs(self):
        now = self._timeline.now()
        return [run for run in self.unfinished.values() if run.due_at and run.due_at <= now]

    def execute(self, query, parameters=()):
        """A sweeper may stall between a query and what it does about it, so some rows come with the next answer."""
        self._connect()
        rows = Rows(self._select(query, *parameters))
        if rows and query in (queries.LOST_LEASES, queries.OVERDUE_RUNS) and self._chance.happens("query.stale"):
            self._stale_rows[query] += rows
            return Rows()
        return Rows(self._stale_rows.pop(query) + rows) if query in self._stale_rows else rows

    def _select(self, query, parameter=None):
        runs, seconds = self.unfinished.values(), self._timeline.seconds
        match query:
            case queries.LOST_LEASES:
                live = {None, *(id for id, (_, ends) in self._leases.items() if ends > seconds)}
                return [(run.id, run.attempt, run.namespace) for run in runs if run.worker_id not in live]
            case queries.SHORTEN_LEASES_OF_DISCONNECTED:
                for id, (process, ends) in self._leases.items():
                    if process.is_dead:
                        self._leases[id] = process, min(ends, seconds + parameter)
                return []
            case queries.RETIRE_LOST_WORKERS:
                return []
            case queries.OVERDUE_RUNS:
                now = self._timeline.now()
                return [(run.id,) for run in runs if run.deadline and run.deadline <= now]
            case queries.NAMESPACES_WITH_DUE_RUNS:
                return [(run.namespace,) for run in self.due_runs()[:1]]
            case queries.AGENTS_WITH_PARKED_RUNS:
                return dict.fromkeys((run.namespace, run.agent) for run in runs if run.is_parked)
            case queries.WAITS_OF_RUNS:
                runs = [run for run in runs if str(run.id) in parameter or run.id.hex in parameter]
                return [(run.id, run.namespace, run.parent_id, run.due_at, run.deadline) for run in runs]
        raise NotImplementedError(f"The simulation has no answer to {query}")

    def _connect(self):
        process = asyncio.get_running_loop()
        if process.is_dead or self._timeline.seconds < self.down_until:
            raise OperationalError("There is no connection.")
        return process
