"""What a newer version has written faults only itself, and its runs are left for a newer worker."""

import json

import pytest

from tests.support.platform import Platform
from tests.support.stage import Stage, accepted, refusal, step
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def platform(migrated_postgres, tmp_path_factory):
    env = {"CTXMESH_SWEEP_SECONDS": "0.2", "CTXMESH_LEASE_SECONDS": "4"}
    with Platform(migrated_postgres, tmp_path_factory.mktemp("platform"), env=env) as platform:
        yield platform


def add_field(stage, table, name):
    where = "WHERE namespace = %s AND name = %s"
    stage.platform.sql(
        f"""UPDATE {table} SET spec = '{{"novel":1,' || substr(spec, 2) {where}""", [stage.namespace, name]
    )
    stage.platform.sql("UPDATE registry_namespace SET revision = md5(revision) WHERE name = %s", [stage.namespace])


def left_alone(stage, run):
    return eventually(lambda: f"Cannot move run {run['id']}" in stage.platform.workers[0].output())


def test_new_columns_do_not_disturb_running_processes(stage):
    assert stage.run([step("a")])["status"] == "succeeded"
    for table in ("runs_run", "runs_event", "runs_stream", "runs_turnentry"):
        stage.platform.sql(f"ALTER TABLE {table} ADD COLUMN novel int NOT NULL DEFAULT 0")
    assert stage.rest(stage.start())["status"] == "succeeded"


def test_a_workflow_that_cannot_be_read_faults_only_itself_and_its_runs_go_on(stage):
    waiting = stage.run([step("a", approval=True)])
    add_field(stage, "workflows_workflow", "flow")
    response = stage.post("/api/workflows/flow/runs")
    assert (refusal(response), "cannot read" in response.json()["error"]["message"]) == ((422, "unsound"), True)
    stage.workflow([step("a")], name="other")
    stage.decide(waiting)
    assert [stage.rest(run)["status"] for run in (waiting, stage.start(name="other"))] == ["succeeded"] * 2


def test_a_call_to_an_agent_that_cannot_be_read_waits_until_it_can(stage):
    stage.agent("novel")
    run = stage.run([step("a", "novel", approval=True)])
    add_field(stage, "registry_agentdeployment", "novel")
    stage.decide(run)
    left_alone(stage, run)
    stage.agent("novel")
    assert (stage.rest(run)["status"], len(stage.calls("novel"))) == ("succeeded", 1)


def test_a_run_in_a_newer_format_is_left_as_it_is(stage):
    run = stage.run([step("a", approval=True)])
    stage.platform.sql("UPDATE runs_run SET version = version + 1 WHERE id = %s", [run["id"]])
    assert refusal(stage.decide(run)) == (503, "unavailable")
    assert stage.get(run) == run


def test_a_run_whose_pin_cannot_be_read_is_left_and_calls_nobody(stage):
    stage.workflow([step("a")], description="pinned by a newer version")
    run = accepted(stage.post("/api/workflows/flow/runs", requireApproval=True))
    [(pin_id, specs)] = stage.platform.sql(
        "SELECT pin.id, specs FROM workflows_pin pin JOIN runs_run ON pin.id = pin_id WHERE runs_run.id = %s",
        [run["id"]],
    )
    newer = {name: {**spec, "novel": 1} for name, spec in json.loads(specs).items()}
    stage.platform.sql("UPDATE workflows_pin SET specs = %s WHERE id = %s", [json.dumps(newer), pin_id])
    stage.decide(run)
    left_alone(stage, run)
    assert (stage.get(run)["status"], stage.calls("echo")) == ("queued", [])
    stage.platform.sql("UPDATE workflows_pin SET specs = %s WHERE id = %s", [specs, pin_id])
    assert stage.rest(run)["status"] == "succeeded"


def test_runs_that_are_left_do_not_stand_in_front_of_others(new_platform, agents):
    platform = new_platform(workers=0, env={"CTXMESH_BROKER_SHARE": "5"})
    stage = Stage(platform, agents, "default")
    stage.agent("novel")
    for _ in range(12):
        stage.start_agent("novel")
    add_field(stage, "registry_agentdeployment", "novel")
    healthy = stage.start_agent("echo")
    platform.start_worker()
    assert stage.rest(healthy)["status"] == "succeeded"
