"""What every `Store` must do. Each test runs on the one in memory and on PostgreSQL."""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

import pytest

from apps.conversations.store import PostgresConversations
from apps.runs.store import PostgresStore
from ctxmesh.engine import ids, transitions
from ctxmesh.engine.conversations.state import Conversation, Message
from ctxmesh.engine.core import Engine, Job, Unshared
from ctxmesh.engine.memory import MemoryConversations, MemoryStore
from ctxmesh.engine.outcomes import Finish, Origin, RunRequest, Spawn, Wait, cancelled
from ctxmesh.engine.pins import Pin
from ctxmesh.engine.store import Changes, Gone, StaleWrite
from ctxmesh.engine.transaction import Environment, Executor
from tests.support.compiling import spec, step

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LARGE = "large " * 2000
VALUES = {
    "null": None,
    "odd text": {"nul\0": "\ud800 \x01" + "0" * 32 + "\x01", "big": 10**30, "order": [1, True, 1.5]},
    "large": LARGE,
    "large within small": {"n": 1, "a": [LARGE, {"b": {"c": {"d": LARGE + "\ud800"}}}], "z": LARGE},
    "large and wide": [{"n": n} for n in range(2000)],
}


class Idle(Executor):
    def child_ended(self, uow, run, child):
        return Wait()


@pytest.fixture(params=["memory", pytest.param("postgres", marks=pytest.mark.django_db)])
def engine(request):
    store = PostgresStore() if request.param == "postgres" else MemoryStore()
    executors = {"idle": Idle(), "turn": Idle()}
    return Engine(Environment(store, lambda: NOW, Random(0), lambda effects: None, executors=executors))


@pytest.fixture
def store(engine):
    return engine.env.store


def request(input=None, executor="idle", **fields):
    return RunRequest("agent", executor, input, **fields)


def held(uow, wanted, **origin):
    run = transitions.create_root(uow, wanted, Origin(1, "ann", **origin))
    transitions.hold(uow, run)
    return run


def root(engine, *arguments, namespace="default", **fields):
    return engine.on_new_stream(namespace, lambda uow: held(uow, request(*arguments, **fields)))


def do(engine, run, outcome):
    engine.on_run(run.id, lambda uow, it: transitions.apply(uow, it, outcome))


def spawn(engine, parent, count):
    do(engine, parent, Spawn([request(n, item=count - n) for n in range(count)]))
    return [load(engine, ids.child_id(parent.id, n)) for n in range(count)]


def load(engine, run_id):
    return next(each for each in engine.env.store.load_runs([run_id]) if each.id == run_id)


@pytest.mark.parametrize("name", VALUES)
def test_a_payload_comes_back_exactly(engine, store, name):
    run = root(engine, VALUES[name], output_schema=VALUES[name], reused=VALUES[name])
    do(engine, run, Finish(VALUES[name]))
    for payload in ("input", "output", "output_schema", "reused"):
        assert repr(store.load_payload(run.id, payload)) == repr(VALUES[name])


def test_a_run_comes_back_as_it_was_saved_with_its_ancestors(engine, store):
    top = root(engine, agent="a", state={"odd": "\0"}, context={"scopes": ["x"]}, expires_at=NOW + timedelta(days=1))
    assert load(engine, top.id).as_json(None, None) == top.as_json(None, None)
    middle, _ = spawn(engine, top, 2)
    [bottom] = spawn(engine, middle, 1)
    loaded = {run.id: run for run in store.load_runs([bottom.id, UUID(int=0)])}
    assert set(loaded) == {top.id, middle.id, bottom.id}
    assert (loaded[top.id].state, loaded[top.id].spawns, loaded[top.id].deadline) == (top.state, 3, top.expires_at)
    assert (bottom.lineage, bottom.context["scopes"]) == ([top.id, middle.id], ["x"])


def test_only_open_children_and_only_successes_in_the_range_are_loaded(engine, store):
    children = spawn(engine, top := root(engine), 5)
    for child, outcome in zip(children, [Finish("a"), Finish(LARGE), cancelled("No."), Finish(None)], strict=False):
        do(engine, child, outcome)
    assert [each.id for each in store.load_open_children(top.id)] == [children[4].id]
    assert store.load_outputs(top.id, 1, 5) == {4: LARGE, 2: None}
    assert [each.id for each in store.load_unsuccessful(top.id, 1, 5)] == [children[2].id]


@pytest.mark.parametrize("name", VALUES)
def test_a_kept_value_comes_back_exactly_however_often_it_is_kept(engine, store, name):
    run = root(engine, VALUES[name])

    def keep(uow, it):
        uow.emit(it, "step", {})
        return uow.keep_value(VALUES[name])

    [value_id] = {engine.on_run(run.id, keep) for _ in range(2)}
    assert repr(store.load_value(value_id)) == repr(VALUES[name])


def test_the_first_to_await_a_signal_is_the_oldest_below_that_has_time_left(engine, store):
    other, late, first, second = spawn(engine, top := root(engine), 4)
    do(engine, other, Wait(signal="other"))
    do(engine, late, Wait(wake_at=NOW, signal="go"))
    do(engine, second, Wait(signal="go"))
    do(engine, first, Wait(wake_at=NOW + timedelta(seconds=1), signal="go"))
    assert [store.first_awaiting(each, "go", NOW) for each in (top, second, other)] == [first.id, second.id, None]


def test_a_transaction_sees_the_outputs_that_it_has_not_saved_yet(engine):
    first, second = spawn(engine, top := root(engine), 2)
    do(engine, first, Finish("saved"))

    def finish_and_gather(uow, run):
        transitions.apply(uow, run, Finish("unsaved"))
        return list(uow.outputs(top.id, 0, 2).values())

    assert engine.on_run(second.id, finish_and_gather) == ["unsaved", "saved"]


def test_events_are_numbered_without_a_gap_across_transactions(engine, store):
    [child] = spawn(engine, top := root(engine), 1)
    do(engine, top, cancelled("Enough."))
    events = store.load_events(top, "status", own_only=False)
    assert [each.seq for each in events] == [1, 2, 3, 4, 5]
    assert [each.data["status"] for each in store.load_events(child, "status", True)] == ["queued", "cancelled"]


def test_a_change_to_a_run_that_has_moved_on_is_refused(engine, store):
    stale = load(engine, root(engine).id)
    do(engine, stale, cancelled("First."))
    stale.spawns = 1
    with pytest.raises(StaleWrite):
        store.save(Changes(loaded=[stale]))


def test_a_run_that_does_not_exist_cannot_be_locked(engine):
    with pytest.raises(Gone):
        engine.on_run(UUID(int=1), lambda uow, run: None)


def test_a_run_that_was_erased_from_a_stream_that_stays_is_gone(engine):
    with pytest.raises(Gone):
        engine.on_stream(root(engine).stream_id, lambda uow: uow.get(UUID(int=1)))


def test_turn_entries_come_back_in_order_from_any_point(engine, store):
    run = root(engine)
    for seq in range(3):
        engine.on_run(run.id, lambda uow, it, seq=seq: uow.append_turn_entry(it, seq, {"n": seq}))
    assert store.load_turn_entries(run.id, 1) == [{"n": 1}, {"n": 2}]


def test_a_pin_is_saved_with_the_runs_that_have_it(engine):
    pin = Pin({"flow": spec(step("a"))})
    runs = root(engine, pin=pin), root(engine, pin=pin)
    assert [engine.env.pin(load(engine, run.id).pin_id).written for run in runs] == [pin.written] * 2


def test_unfinished_runs_are_counted_by_namespace(engine, store):
    first, _ = spawn(engine, top := root(engine), 2)
    root(engine, namespace="other"), root(engine, namespace="third")
    do(engine, first, Finish(1))
    assert store.count_unfinished(["default", "other"]) == 3
    do(engine, top, cancelled("Enough."))
    assert store.count_unfinished(["default"]) == 0


def test_the_oldest_parked_runs_are_woken_as_far_as_there_is_room(engine, store):
    runs = []
    for seconds in (2, 0, 1):
        engine.env.clock = lambda seconds=seconds: NOW + timedelta(seconds=seconds)
        runs.append(root(engine, agent="a"))
    root(engine, agent="b")
    assert list(store.oldest_parked("default", "a", 2)) == [runs[1].id, runs[2].id]
    assert (store.unpark("default", "a", 2, NOW), store.count_running("default", "a")) == (2, 0)
    assert [load(engine, run.id).due_at for run in runs] == [None, NOW, NOW]


def test_a_job_that_fails_takes_only_its_own_stream_out_of_a_shared_transaction(engine):
    [sibling, broken], other = spawn(engine, root(engine), 2), root(engine)

    def cancel(uow, run):
        transitions.apply(uow, run, cancelled("Enough."))

    jobs = [Job(sibling.id, cancel), Job(broken.id, lambda *_: 1 / 0), Job(other.id, cancel), Job(UUID(int=1), cancel)]
    first, second, third, fourth = engine.commit_shared(jobs)
    assert (first, second, fourth) == (Unshared.ALONE, Unshared.ALONE, Unshared.LOCKED)
    assert not isinstance(third, Unshared)
    assert [load(engine, run.id).status for run in (sibling, other)] == ["queued", "cancelled"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_transaction_is_dated_after_it_has_its_lock(engine, store, monkeypatch, is_shared):
    run, lock, later = root(engine), store.lock_streams_of, NOW + timedelta(seconds=1)

    def lock_slowly(run_ids, wait):
        engine.env.clock = lambda: later
        return lock(run_ids, wait)

    monkeypatch.setattr(store, "lock_streams_of", lock_slowly)
    job = Job(run.id, lambda uow, it: transitions.apply(uow, it, cancelled("Enough.")))
    engine.commit_shared([job]) if is_shared else engine.commit(job)
    assert load(engine, run.id).finished_at == later


def test_a_conversation_keeps_its_latest_messages_and_the_order_of_its_held_runs(engine, store):
    conversations = MemoryConversations(store) if isinstance(store, MemoryStore) else PostgresConversations()
    stream_id = root(engine).stream_id
    conversation = Conversation(stream_id, "default", 1, "ann", ["x"], "crew", "boss", "boss", length=4)
    messages = [Message(n, "user", None, "x" * 8, stream_id, NOW) for n in range(4)]
    conversations.save(Conversation(**{**vars(conversation), "new_messages": messages}))
    assert conversations.load(stream_id) == conversation
    assert conversations.load_messages(stream_id, -5, 3, max_bytes=1000) == messages[:3]
    assert conversations.load_messages(stream_id, 0, 4, max_bytes=29) == messages[2:]

    def hold_turn(uow):
        return held(uow, request(executor="turn"), conversation_id=str(stream_id))

    first, second, third = (engine.on_stream(stream_id, hold_turn) for _ in range(3))
    do(engine, first, cancelled("Enough."))
    assert conversations.held_runs(stream_id, None) == [second.id, third.id]
    assert conversations.held_runs(stream_id, 1) == [second.id]
