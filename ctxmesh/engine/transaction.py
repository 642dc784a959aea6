"""One transaction: the runs of its locked streams, which change in memory and are saved together at its end.

A `UnitOfWork` holds one stream's part, and asks an `Executor` what each sort of run does next. Nothing is written
before the end, so a transaction can drop one stream's part and still commit the others.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from random import Random
from threading import Lock
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from cachetools import LRUCache
from pydantic import ValidationError

from ctxmesh import jsontext, limits
from ctxmesh.engine import ids
from ctxmesh.engine.effects import Effects, InlineBudget, Observation, Timer, Work
from ctxmesh.engine.outcomes import Decision, Outcome, Proceed, RunRequest
from ctxmesh.engine.pins import Pin
from ctxmesh.engine.runs import VERSION, Event, PayloadName, Run, RunContext
from ctxmesh.engine.store import Changes, Gone, KeptValue, Store, Stream, TurnEntry, load_run
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.workflow import WorkflowSpec

T = TypeVar("T")

MAX_INLINE_COST = 200_000
"""The work that one stream may do in a transaction before it leaves the rest to another, in CEL's units of work."""

_MIN_CACHED_BYTES = 16 * 1024  # what an entry of the cache is taken to weigh at least, which bounds their number


class Interrupt(Exception):
    """The base of the reasons to drop a stream's part of a transaction which are no fault of the run."""


class Deferred(Interrupt):
    """A computation is too costly to do under a lock. The engine does it outside, and then tries the step again."""

    def __init__(self, namespace: str, key: Hashable, compute: Callable[[], Any]) -> None:
        self.namespace, self.key, self.compute = namespace, key, compute


class LimitBusy(Interrupt):
    """Another transaction holds the lock of a limit, and to wait for it here could deadlock."""


class NewerVersion(Interrupt):
    """A newer version of ctxmesh wrote something that this run needs. The run is left for such a worker."""


class Executor:
    """What one sort of run does. Every method runs under the stream's lock, so it waits for nothing but the store."""

    def require_readable(self, uow: "UnitOfWork", run: Run) -> None:
        """Raise `NewerVersion` if this version could not carry the run on."""

    def as_retry(self, uow: "UnitOfWork", request: RunRequest, earlier_id: UUID) -> RunRequest:
        """Return the request for a run that is to carry on the work of an earlier one, which did not succeed."""
        context = request.context | RunContext(retry_of=str(earlier_id))
        if earlier := uow.peek(earlier_id):
            context["operation"] = earlier.operation_id
        return replace(request, context=context)

    def advance(self, uow: "UnitOfWork", run: Run) -> Outcome:
        """Decide what a new run, or one whose wait is over, does next."""
        raise NotImplementedError

    def child_ended(self, uow: "UnitOfWork", run: Run, child: Run) -> Outcome:
        """Take note of one child, in the transaction that ends it, at a cost that does not grow with the others."""
        raise NotImplementedError

    def decided(self, uow: "UnitOfWork", run: Run, decision: Decision) -> Outcome:
        """Take a person's answer to an `Ask`."""
        return Proceed()

    def begin(self, uow: "UnitOfWork", run: Run) -> Work | Outcome:
        """Say what to do in the slot that an `Invoke` has got, or why not."""
        raise NotImplementedError

    def answered(self, uow: "UnitOfWork", run: Run, answer: Any) -> Outcome:
        """Take the answer to the work from `begin`."""
        raise NotImplementedError

    def ended(self, uow: "UnitOfWork", run: Run) -> None:
        """Tidy up after a run that has become final, for whatever reason."""


class _Cached(NamedTuple):
    value: Any
    size: int


@dataclass
class Environment:
    """All that the engine is given."""

    store: Store
    clock: Callable[[], datetime]
    random: Random
    publish: Callable[[Effects], None]
    """It is handed the effects of each transaction that has committed, and must not block."""
    approval_seconds: float = 30 * 24 * 3600
    exports_spans: bool = False
    sample_trace: Callable[[Run], None] = lambda root: None
    """It may set the `trace_flags` in the context of a new root."""
    on_rest: Callable[["UnitOfWork"], None] = lambda uow: None
    """It may add to a transaction in which runs have ended or paused, once they are saved."""
    executors: dict[str, Executor] = field(default_factory=dict)
    cache: LRUCache[Hashable, _Cached] = field(
        default_factory=lambda: LRUCache(16 * limits.PAYLOAD_BYTES, lambda each: max(each.size, _MIN_CACHED_BYTES))
    )
    """Values that never change, such as a pin or a run's input. It spares a map from loading its list for each item."""
    cache_lock: Lock = field(default_factory=Lock)

    def pin(self, pin_id: str | None) -> Pin:
        assert pin_id
        with self.cache_lock:
            known = self.cache.get(pin_id)
        if known is None:
            written = self.store.load_pin(pin_id)
            try:
                specs = {name: WorkflowSpec.model_validate(spec) for name, spec in written.items()}
            except ValidationError:
                raise NewerVersion(f"The pin {pin_id} cannot be read.") from None
            known = _Cached(Pin(specs, pin_id), len(jsontext.dumps(written)))
            self.remember({pin_id: known})
        pin: Pin = known.value
        return pin

    def remember(self, values: dict[Hashable, _Cached]) -> None:
        with self.cache_lock:
            self.cache.update({key: each for key, each in values.items() if each.size <= self.cache.maxsize})


class Transaction:
    def __init__(self, env: Environment, may_wait: bool) -> None:
        """Make it once its streams are locked, or its time might be earlier than that of their last events.

        `may_wait` is False for one that several jobs share, which must not hold them all up for a lock.
        """
        self.env, self.now = env, env.clock()
        self.units: dict[UUID, UnitOfWork] = {}
        self._may_wait = may_wait
        self._limits: dict[str, Any] = {}

    def open(self, stream: Stream) -> "UnitOfWork":
        uow = self.units[stream.id] = UnitOfWork(self, stream)
        return uow

    def drop(self, uow: "UnitOfWork") -> None:
        """Forget what was done in one stream."""
        if self._limits and len(self.units) > 1:  # another stream may have taken a place that this one gave up
            self.units.clear()
        self.units.pop(uow.stream.id, None)

    def under_limit(self, name: str, read: Callable[[], T]) -> T:
        """Lock a limit that spans streams, and read from the store what counts toward it. Each is read only once."""
        if name not in self._limits:
            if not self.env.store.lock_limit(name, wait=self._may_wait and not self._limits):
                raise LimitBusy(name)
            self._limits[name] = read()
        counted: T = self._limits[name]
        return counted

    def runs(self) -> Iterator[tuple[Run, str]]:
        """Yield each run at hand with the status that the store has for it, which is empty for a new one."""
        for uow in self.units.values():
            yield from uow.runs()

    def save(self) -> None:
        changes = Changes()
        for uow in self.units.values():
            uow.collect(changes)
        self.env.store.save(changes)
        for uow in self.units.values():
            for write in uow.writes:
                write()
            if uow.effects.resting:
                self.env.on_rest(uow)
            self.env.store.after_commit(uow.committed)

    def close(self) -> None:
        """Break the cycles of references, or old catalogs and payloads would stay until the collector's next pass."""
        while self.units:
            self.units.popitem()[1].memo.clear()


class _AsLoaded(NamedTuple):
    status: str
    timers: frozenset[datetime]


class UnitOfWork:
    def __init__(self, transaction: Transaction, stream: Stream) -> None:
        self.transaction, self.env, self.now = transaction, transaction.env, transaction.now
        self.stream = stream
        self.budget = InlineBudget()
        self.computed: dict[Hashable, Callable[[], Any]] = {}
        """What the job at hand has had computed outside the transaction. Each returns a result or raises an error."""
        self.cost = 0
        """The work done so far, which `MAX_INLINE_COST` bounds."""
        self.ready: deque[Run] = deque()
        """The runs that are to be advanced."""
        self.called_back: set[UUID] = set()
        """The runs that a `resume` is about to advance, and that so need no timer."""
        self.effects = Effects()
        self.writes: list[Callable[[], object]] = []
        """Further writes to make once the runs are saved, such as a conversation's."""
        self.memo: dict[Hashable, Any] = {}
        """What executors have loaded for the length of this transaction."""
        self._runs: dict[UUID, Run] = {}
        self._as_loaded: dict[UUID, _AsLoaded] = {}
        self._counters = stream.last_seq, stream.hops
        self._new = Changes()
        self._learned: dict[Hashable, _Cached] = {}

    @cached_property
    def catalog(self) -> Catalog:
        """Today's resources of the namespace."""
        return self.env.store.catalog(self.stream.namespace, self.stream.catalog_revision)

    # Runs

    def get(self, run_id: UUID) -> Run:
        if run_id not in self._runs:
            self.adopt(self.env.store.load_runs([run_id]))
        if (run := self._runs.get(run_id)) is None:  # it was erased while this transaction waited for the lock
            raise Gone(run_id)
        if run.version > VERSION:
            raise NewerVersion(f"Run {run_id} has the format {run.version}.")
        return run

    def peek(self, run_id: UUID) -> Run | None:
        """Return a final run of any stream, only to be read, or None if it has been erased."""
        run = self._runs.get(run_id) or load_run(self.env.store, run_id)
        if run and run.version > VERSION:
            raise NewerVersion(f"Run {run_id} has the format {run.version}.")
        return run

    def adopt(self, runs: Sequence[Run]) -> None:
        """Take in runs that were loaded under this lock. One that is at hand already stays as it is."""
        for run in runs:
            if run.id not in self._runs:
                self._runs[run.id] = run
                self._as_loaded[run.id] = _AsLoaded(run.status, self._timers(run))

    def add(self, run: Run) -> None:
        self._runs[run.id] = run

    def runs(self) -> Iterator[tuple[Run, str]]:
        for run in self._runs.values():
            yield run, self._as_loaded[run.id].status if run.id in self._as_loaded else ""

    def enclosing(self, run: Run) -> Iterator[Run]:
        """Yield the run, then each one whose budget it spends: its ancestors, and the sender of a message."""
        yield run
        while above := run.parent_id or run.sender_id:
            run = self.get(above)
            yield run

    def open_children(self, run: Run) -> list[Run]:
        if not run.open_children:
            return []
        self.adopt(self.env.store.load_open_children(run.id))
        children = [each for each in self._runs.values() if each.parent_id == run.id and not each.is_final]
        return [self.get(each.id) for each in sorted(children, key=lambda each: each.position or 0)]

    def emit(self, run: Run, type: str, data: dict[str, Json]) -> None:
        self.stream.last_seq += 1
        run.ordinal = run.ordinal or self.stream.last_seq
        self._new.events.append(Event(self.stream.id, self.stream.last_seq, run.root_id, run.id, type, self.now, data))
        self.effects.streams.add(self.stream.id)
        self.effects.observations.append(Observation(run, type, data))

    # What runs refer to

    def payload(self, run_id: UUID, name: PayloadName) -> Json:
        """Return a payload of a run. Its `output` may be read only once it is final."""
        run = self._runs.get(run_id)
        if run is None:
            return self.env.store.load_payload(run_id, name)
        if name not in run.payloads:
            run.payloads[name] = self.env.store.load_payload(run_id, name)
        return run.payloads[name]

    def outputs(self, parent_id: UUID, first: int, end: int) -> dict[int, Json]:
        """Return the outputs of the children in a range of positions that have succeeded, by item and in order."""
        outputs = self.env.store.load_outputs(parent_id, first, end)
        for run in self._runs.values():
            if run.parent_id == parent_id and first <= (run.position or 0) < end and run.status == "succeeded":
                outputs[run.item or 0] = self.payload(run.id, "output")
        return {item: outputs[item] for item in sorted(outputs)}

    def unsuccessful(self, parent_id: UUID, first: int, end: int) -> dict[int, Run]:
        """Return the last attempt that did not succeed at each item, among the children in a range of positions."""
        at_hand = [run for run in self._runs.values() if run.parent_id == parent_id and run.error]
        runs = {run.position or 0: run for run in (*self.env.store.load_unsuccessful(parent_id, first, end), *at_hand)}
        return {runs[position].item or 0: runs[position] for position in sorted(runs) if first <= position < end}

    def keep_value(self, value: Json) -> UUID:
        """Store a value with the stream, and return its id."""
        value_id = ids.value_id(self.stream.id, text := jsontext.dumps(value))
        self._new.values[value_id] = KeptValue(self.stream.id, value)
        self._learned[value_id] = _Cached(value, len(text))
        return value_id

    def value(self, value_id: UUID) -> Json:
        return self.cached(value_id, lambda: self.env.store.load_value(value_id))

    def pin(self, run: Run) -> Pin:
        return next((each for each in self._new.pins if each.id == run.pin_id), None) or self.env.pin(run.pin_id)

    def keep_pin(self, run: Run, pin: Pin) -> None:
        run.pin_id = pin.id
        if not (run.parent_id and self.get(run.parent_id).pin_id == pin.id):
            self._new.pins.append(pin)

    def append_turn_entry(self, run: Run, seq: int, data: Json) -> None:
        self._new.turn_entries.append(TurnEntry(run.id, seq, self.now, data))

    def drop_turn_entry(self, run: Run, seq: int) -> None:
        self._new.dropped_turn_entries.append((run.id, seq))

    def turn_entries(self, run: Run, first: int) -> list[Json]:
        new = [each for each in self._new.turn_entries if each.run_id == run.id]
        stored = [] if new and new[0].seq <= first else self.env.store.load_turn_entries(run.id, first)
        return [*stored, *(each.data for each in new if each.seq >= first)]

    # Costly values

    def cached(self, key: Hashable, compute: Callable[[], Json]) -> Json:
        """Return a value that never changes, computing it once in a process. It is shared, so do not mutate it."""
        with self.env.cache_lock:
            known = self._learned.get(key) or self.env.cache.get(key)
        if known is None:
            value = compute()
            known = self._learned[key] = _Cached(value, len(jsontext.dumps(value)))
        return known.value

    def off_lock(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which runs outside any transaction. `key` must stand for all that the result depends on.

        The first time, this raises `Deferred`. The engine drops what the job has done, computes, and starts it again.
        """
        if key not in self.computed:
            raise Deferred(self.stream.namespace, key, compute)
        result: T = self.computed[key]()
        return result

    # The end

    def collect(self, changes: Changes) -> None:
        if (self.stream.last_seq, self.stream.hops) != self._counters:
            changes.streams.append(self.stream)
        changes.events += self._new.events
        changes.turn_entries += self._new.turn_entries
        changes.dropped_turn_entries += self._new.dropped_turn_entries
        changes.pins += self._new.pins
        changes.values |= self._new.values
        for run in self._runs.values():
            as_loaded = self._as_loaded.get(run.id)
            (changes.loaded if as_loaded else changes.created).append(run)
            before, after = as_loaded.timers if as_loaded else frozenset(), self._timers(run)
            if before != after:
                self.effects.timers_set += [Timer(at, run.id) for at in sorted(after - before)]
                self.effects.timers_cleared += [Timer(at, run.id) for at in sorted(before - after)]

    def committed(self) -> None:
        # Not sooner: a value from a transaction that is rolled back may turn out differently next time.
        self.env.remember(self._learned)
        self.env.publish(self.effects)

    def _timers(self, run: Run) -> frozenset[datetime]:
        sleeps = run.due_at is not None and run.due_at > self.now and run.id not in self.called_back
        return frozenset(filter(None, (run.deadline, run.due_at if sleeps else None)))
