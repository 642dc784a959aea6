"""What the tables and their one writer guarantee, whatever the code above them does."""

import psycopg
import pytest

from apps.agents.executor import AgentExecutor
from apps.runs.engine import births, locking, store, transitions
from apps.runs.engine.outcomes import Draft, cancelled
from apps.runs.models import Event, Run
from apps.runs.worker import sweeper
from tests.support.stage import Stage, fan, step
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    "change",
    [
        "status = 'running'",
        "status = 'paused'",
        "status = 'failed'",
        "finished_at = NULL",
        "open_children = 1",
        "worker_id = id",
        "action = '{}'",
        "due_at = now()",
    ],
)
def test_an_impossible_row_cannot_exist(stage, change):
    run = stage.rest(stage.start_agent("echo"))
    with pytest.raises(psycopg.errors.CheckViolation):
        stage.platform.sql(f"UPDATE runs_run SET {change} WHERE id = %s", [run["id"]])


def test_a_child_is_unique_by_its_parent_and_position(stage):
    run = stage.run([step("a", next="b"), step("b")])
    with pytest.raises(psycopg.errors.UniqueViolation):
        stage.platform.sql("UPDATE runs_run SET position = 0 WHERE parent_id = %s", [run["id"]])


@pytest.mark.django_db(transaction=True)
def test_a_change_to_a_run_that_has_moved_on_is_rolled_back_with_its_event():
    with locking.new_tree("default") as tree:
        run = births.root(tree, Draft("agent", "agent", None), births.Origin(1, "ann"))
        transitions.hold(tree, run)

    def cancel_what_another_has_claimed():
        with locking.tree_of(run.id) as tree:
            loaded = tree.get(run.id)
            Run.objects.update(attempt=7)
            transitions.apply(tree, loaded, cancelled("Too late."))

    with pytest.raises(store.StaleWrite):
        cancel_what_another_has_claimed()
    assert (Run.objects.get().status, Event.objects.count()) == ("queued", 1)


def overdue_run():
    with locking.new_tree("default") as tree:
        run = births.root(tree, Draft("agent", "agent", None, expires_at=tree.now), births.Origin(1, "ann"))
        transitions.hold(tree, run)
    return run


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("error", "first_ends"), [(KeyError, "expired"), (store.StaleWrite, "queued")])
def test_a_defect_in_ending_one_run_stops_no_other_timeout(monkeypatch, error, first_ends):
    first, second = overdue_run(), overdue_run()

    def ended(self, tree, run):
        if run.id == first.id:
            raise error

    monkeypatch.setattr(AgentExecutor, "ended", ended)
    sweeper.expire_overdue_runs()
    assert [Run.objects.get(id=each.id).status for each in (first, second)] == [first_ends, "expired"]


def test_the_rows_that_a_step_reads_do_not_grow_with_its_map_or_the_tables(new_platform, agents):
    platform = new_platform()
    stage = Stage(platform, agents, "default")
    stage.workflow([fan(parallelism=5), step("body")], budget={"maxFanOut": 5, "maxTotalSpawns": 1000})
    stage.rest(stage.start({"items": [0]}))
    platform.sql("ANALYZE")  # plans are now made for tables that are nearly empty
    assert stage.rest(stage.start({"items": [*range(600)]}))["status"] == "succeeded"
    platform.workers[0].stop()  # a connection reports its statistics when it closes
    statistics = """
        SELECT n_tup_upd, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
        WHERE relname = 'runs_run' AND n_tup_ins = 603 AND n_tup_upd >= 600
    """
    [(_, read)] = eventually(lambda: platform.sql(statistics))
    assert read < 600 * 30
