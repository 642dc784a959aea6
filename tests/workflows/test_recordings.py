"""What `ctxmesh replay` reads from the platform, and says."""

import json

import pytest
from click.testing import CliRunner

from ctxmesh.cli.main import main
from tests.support import manifests
from tests.support.stage import step

STEPS = [step("read", next="pay"), step("pay", input={"cents": "steps.read.output.cents"})]
BROKEN = [STEPS[0], step("pay", input={"cents": "steps.read.output.euros * 100"})]


@pytest.fixture
def replay(stage):
    def invoke(steps, *arguments, token=None):
        env = {"CTXMESH_URL": stage.platform.url, "CTXMESH_TOKEN": token or stage.platform.env["CTXMESH_TOKEN"]}
        text = json.dumps(manifests.workflow("flow", steps))
        return CliRunner().invoke(main, ["replay", "-f", "-", "-n", stage.namespace, *arguments], text, env, False)

    return invoke


def verdicts(result):
    return [(each["id"], each["verdict"]) for each in json.loads(result.stdout)["runs"]]


def test_replay_reports_the_latest_runs_calls_nobody_and_fails_on_a_broken_one(stage, replay):
    assert replay(STEPS).stdout == "workflow/flow: no finished runs\n"
    inputs = [{"cents": 1, "note": "x" * 10_000}, {"cents": 200, "euros": 2}, {"cents": 3}]
    old, same, new = (stage.run(STEPS, input) for input in inputs)
    calls = len(stage.calls("echo"))
    result = replay(BROKEN)
    assert (result.exit_code, result.stdout.splitlines()[:3]) == (
        1,
        [
            "workflow/flow: 3 runs: 1 same, 2 broken",
            "  broken   2 runs: `pay` would fail with platform_error",
            f"           For example, run {new['id']}",
        ],
    )
    assert verdicts(replay(BROKEN, "--last", "2", "-o", "json")) == [(new["id"], "broken"), (same["id"], "same")]
    assert (replay(STEPS).exit_code, len(stage.calls("echo"))) == (0, calls)
    assert stage.get(old)["specHash"] == stage.start()["specHash"]


def test_replay_reads_only_finished_whole_runs_that_the_user_may_see(stage, replay):
    token = stage.platform.token(f"rita-{stage.namespace}", stage.namespace, "runner")
    others = stage.run(STEPS, {"cents": 1})
    hers = stage.rest(stage.start({"cents": 2}, api=stage.platform.http(token)))
    stage.rest(stage.api.post(f"/api/runs/{others['id']}/fork", json={"fromStep": "pay"}).json())
    stage.rest(stage.start({"cents": 3}, requireApproval=True))
    pruned = stage.rest(stage.start({"cents": 4}))
    stage.platform.sql("DELETE FROM runs_run WHERE parent_id = %s", [pruned["id"]])

    assert verdicts(replay(STEPS, "-o", "json")) == [(hers["id"], "same"), (others["id"], "same")]
    assert verdicts(replay(STEPS, "-o", "json", token=token)) == [(hers["id"], "same")]
    stranger = stage.platform.token(f"sam-{stage.namespace}", "elsewhere", "editor")
    response = stage.platform.http(stranger).get(
        "/api/workflows/flow/recordings", params={"namespace": stage.namespace}
    )
    assert response.status_code == 404


def test_a_run_too_large_to_replay_is_unknown_and_the_others_are_still_read(stage, replay):
    small, large, later = (stage.run(STEPS, {"cents": 1}) for _ in range(3))
    stage.platform.sql("UPDATE runs_run SET referenced_bytes = 40000000 WHERE id = %s", [large["id"]])
    expected = [(later["id"], "same"), (large["id"], "unknown"), (small["id"], "same")]
    assert verdicts(replay(STEPS, "-o", "json")) == expected


def test_a_workflow_that_cannot_run_fails_even_with_no_runs(replay):
    result = replay([step("a", "absent")])
    assert (result.exit_code, "workflow/flow cannot run" in result.stderr) == (1, True)
