"""What the tables and their one writer guarantee, whatever the code above them does."""

import secrets

import psycopg
import pytest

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


def test_a_large_value_is_stored_once_however_many_steps_have_it(stage):
    text = secrets.token_hex(50_000)
    names = [f"s{n}" for n in range(6)]
    steps = [step(name, input={"text": "input", "n": n}, next=f"s{n + 1}") for n, name in enumerate(names)]
    run = stage.run([*steps, step("s6")], text)
    assert [child["output"] for child in stage.children(run)] == [*({"text": text, "n": n} for n in range(6)), text]
    [(in_runs, in_parts)] = stage.platform.sql(
        """
        SELECT sum(length(input) + length(output)),
               (SELECT sum(length(text)) FROM runs_payloadpart part WHERE part.stream_id = run.stream_id)
        FROM runs_run run WHERE root_id = %s GROUP BY stream_id
        """,
        [run["id"]],
    )
    assert (in_runs < 2000, in_parts) == (True, len(text) + 2)
