"""`diff`, `history` and `rollback`, against a real platform."""

import json

import pytest
from click.testing import CliRunner

from ctxmesh import Refusal
from ctxmesh.cli.main import main
from tests.support.manifests import agent, registry, workflow


@pytest.fixture
def ctxmesh(platform, namespace):
    def invoke(*arguments, given=(), **env):
        env = {name: platform.env[name] for name in ("CTXMESH_URL", "CTXMESH_TOKEN")} | env
        arguments = [*arguments, *(("-f", "-") if given else ()), "-n", namespace]
        return CliRunner().invoke(main, arguments, json.dumps(given), env, catch_exceptions=False)

    return invoke


def changed_lines(result):
    return [line for line in result.stdout.splitlines() if line[0] in "+-"]


def test_diff_shows_what_an_apply_would_change_and_stores_nothing(ctxmesh, platform, namespace):
    stored = [registry(), agent("a", description="Old.", maxTurns=3)]
    ctxmesh("apply", given=stored)
    same = ctxmesh("diff", given=[agent("a", maxTurns=3, description="Old.", role=None)])
    assert (same.exit_code, same.stdout) == (0, "")

    edited = [registry(), agent("a", description="New.", maxTurns=3), workflow("w", [{"name": "s", "agentRef": "b"}])]
    result = ctxmesh("diff", given=edited)
    assert (result.exit_code, changed_lines(result)[:4]) == (
        1,
        [
            f"--- stored/{namespace}/AgentDeployment/a",
            f"+++ given/{namespace}/AgentDeployment/a",
            "-  description: Old.",
            "+  description: New.",
        ],
    )
    assert "workflow/w cannot run" in result.stderr
    viewer = platform.token(f"viewer-{namespace}", namespace=namespace, role="viewer")
    changes = json.loads(ctxmesh("diff", "-o", "json", given=edited, CTXMESH_TOKEN=viewer).stdout)["changes"]
    assert [(each["name"], each["change"]) for each in changes] == [("a", "configured"), ("w", "created")]


def test_diff_tells_trouble_from_a_difference(ctxmesh):
    ctxmesh("apply", given=[registry()])
    malformed, refused = (ctxmesh("diff", given=[each]) for each in (agent("a", rol="x"), registry(registryId="x")))
    assert (malformed.exit_code, "<stdin>:1: spec.rol: unknown field" in malformed.stderr) == (2, True)
    assert (refused.exit_code, "is immutable" in refused.stderr) == (2, True)
    assert ctxmesh("diff", given=[registry()], CTXMESH_URL="http://127.0.0.1:9").exit_code == 2


def test_history_lists_the_changes_and_rollback_undoes_one(ctxmesh):
    for text in ("one", "two"):
        ctxmesh("apply", given=[registry(), agent("a", description=text)])
    assert ctxmesh("rollback", "agent/a").stdout == "agentdeployment/a configured\n"
    rows = [line.split(maxsplit=4)[::4] for line in ctxmesh("history", "agent", "a").stdout.splitlines()[1:]]
    assert rows == [["3", "rolled back to 1"], ["2", "spec.description"], ["1", "created"]]
    assert changed_lines(ctxmesh("history", "agent", "a", "--revision", "3"))[2:] == [
        "-  description: two",
        "+  description: one",
    ]
    mistakes = [("history", "agent/a", "--revision", "4"), ("rollback", "agent/b"), ("history", "agent")]
    assert [ctxmesh(*each).exit_code for each in mistakes] == [1, 1, 2]


def test_the_client_replaces_a_resource_only_at_the_revision_that_it_saw(sdk):
    sdk.apply([agent("a")])
    seen = next(sdk.revisions("agentdeployments", "a")).revision
    assert sdk.replace("agentdeployments", agent("a", maxTurns=2), revision=seen).spec["maxTurns"] == 2
    with pytest.raises(Refusal, match="is now at revision 2"):
        sdk.replace("agentdeployments", agent("a", maxTurns=3), revision=seen)
