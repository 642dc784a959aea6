"""The command line itself, and the commands that need no server."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from click.testing import CliRunner
from django.core.management import get_commands, load_command_class

from apps.devtools.stack import services
from apps.devtools.stack.ports import free_port
from ctxmesh.cli.main import COMMANDS, PLATFORM_COMMANDS, main
from ctxmesh.cli.terminal.text import printable
from tests.support.manifests import agent, registry, workflow
from tests.support.platform import ROOT, cli, sql


def offline(*arguments, input=None):
    return CliRunner().invoke(main, [str(each) for each in arguments], input, catch_exceptions=False)


def validate(*manifests, options=()):
    return offline("validate", "-f", "-", *options, input="\n---\n".join(map(json.dumps, manifests)))


def test_help_lists_every_command_and_no_client_imports_django():
    script = (
        "import sys; from ctxmesh.cli.main import main; main(['--help'], standalone_mode=False);"
        f"[main([name, '--help'], standalone_mode=False) for name in {COMMANDS}];"
        "sys.exit(' '.join({'django', 'celery', 'kubernetes', 'openai', 'mcp'} & set(sys.modules)) or None)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(f"\n  {name} " in result.stdout for name in [*COMMANDS, *PLATFORM_COMMANDS])


def test_help_says_of_each_command_what_the_command_says_of_itself():
    ours = {name: app for name, app in get_commands().items() if app.startswith("apps.")}
    helps = {name: load_command_class(app, name).help for name, app in ours.items()}
    helps |= {name: main.get_command(None, name).help for name in COMMANDS}
    listing = CliRunner().invoke(main, ["--help"], terminal_width=500, max_content_width=500).stdout
    lines = dict(line.split(maxsplit=1) for line in listing.split("Commands:\n")[1].split("\n\n")[0].splitlines())
    assert lines.keys() == helps.keys()
    assert [name for name, line in lines.items() if not helps[name].startswith(line)] == []


@pytest.mark.parametrize("module", ["ctxmesh", "ctxmesh.kit", "ctxmesh_project.celery"])
def test_a_bad_limit_is_one_line_in_every_kind_of_process(module):
    env = {**os.environ, "CTXMESH_MAX_PAYLOAD_BYTES": "8MB"}
    result = subprocess.run([sys.executable, "-m", module], capture_output=True, text=True, env=env, cwd=ROOT)
    told = "Error: CTXMESH_MAX_PAYLOAD_BYTES should be a whole number greater than 0.\n"
    assert (result.returncode, result.stderr) == (1, told)


def test_without_the_platform_its_commands_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ctxmesh_project", None)
    result = offline("serve")
    assert (result.exit_code, "pip install" in result.stderr) == (1, True)
    assert offline("aply").stderr.endswith("Error: No such command 'aply' (did you mean 'apply'?).\n")


@pytest.mark.parametrize(
    "line",
    ["serve --port 0", "worker --concurrency x", "token", "user role ann boss -n a", "sync_policies --prune --watch"],
)
def test_a_mistake_in_a_management_commands_arguments_is_exit_2(line):
    assert offline(*line.split()).exit_code == 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"CTXMESH_SECRET_KEY": ""}, "Error: CTXMESH_SECRET_KEY is not set."),
        ({"CTXMESH_LEASE_SECONDS": "soon"}, "Error: CTXMESH_LEASE_SECONDS should be a valid number"),
        ({}, "Error: Cannot use the database 'absent' on 127.0.0.1"),
    ],
    ids=["secret key", "setting", "database"],
)
def test_our_worker_command_and_celerys_explain_alike_why_they_cannot_start(postgres, redis_server, env, message):
    env = {**os.environ, "CTXMESH_DATABASE_URL": postgres.url("absent"), **env}
    lines = [[*services.CTXMESH, "worker"], [sys.executable, "-m", "celery", "-A", "ctxmesh_project", "worker"]]
    with ThreadPoolExecutor() as pool:
        results = pool.map(partial(subprocess.run, env=env, cwd=ROOT, capture_output=True, text=True), lines)
    for result in results:
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
        assert "Traceback" not in result.stderr
        assert postgres.password not in result.stderr


def test_other_names_are_djangos_commands_or_a_usage_error():
    assert "no issues" in offline("check").stdout
    assert offline("aply").exit_code == 2


def test_an_unreachable_api_is_one_line_and_exit_1():
    result = cli("get", "workflows", env={"CTXMESH_URL": f"http://127.0.0.1:{free_port()}"})
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot reach ctxmesh at http://127.0.0.1:")
    assert result.stderr.count("\n") == 1


def test_migrate_can_run_in_several_processes_at_once(postgres):
    sql(postgres.url(), "CREATE DATABASE raced")
    env = {"CTXMESH_DATABASE_URL": postgres.url("raced")}
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: cli("migrate", env=env), range(2)))
    assert [each.returncode for each in results] == [0, 0], results
    assert sum("Applying registry.0001_initial" in each.stdout for each in results) == 1


def test_validate_names_every_fault_of_every_file_with_its_line(tmp_path):
    (tmp_path / "a.yaml").write_text("kind: Workflow\nkind: Workflow\n")
    (tmp_path / "b.json").write_text(json.dumps(agent("a", rol="worker"), indent=1))
    (tmp_path / "c.yml").write_text(
        "---\n\n" + json.dumps(workflow("w", [{"name": "a", "agentRef": "a", "next": "b"}]))
    )
    (tmp_path / ".hidden.yaml").write_text("{")
    result = offline("validate", "-f", tmp_path, "-o", "json")
    errors = [each for each in json.loads(result.stdout)["findings"] if each["severity"] == "error"]
    assert result.exit_code == 1
    assert [(each["file"], each["line"], each["path"]) for each in errors] == [
        (str(tmp_path / "a.yaml"), 2, ""),
        (str(tmp_path / "b.json"), 11, "spec.rol"),
        (str(tmp_path / "c.yml"), 3, "spec.steps[0].next"),
    ]


def test_a_reference_out_of_the_files_is_a_fault_only_when_they_hold_the_registry_or_with_strict():
    flow = workflow("w", [{"name": "a", "agentRef": "absent"}])
    alone = validate(flow)
    assert (alone.exit_code, "note: spec.registryRef" in alone.stdout) == (0, True)
    assert validate(flow, options=["--strict"]).exit_code == 1
    assert "<stdin>:3: error: spec.steps[0].agentRef" in validate(registry(), flow).stdout
    assert validate(registry(), agent("absent"), flow).stdout == "No faults in 3 manifests.\n"


def test_validate_does_not_pass_files_with_nothing_in_them():
    result = offline("validate", "-f", "-", input="# nothing\n")
    assert (result.exit_code, result.stderr) == (1, "Error: There are no manifests in -.\n")


def test_graph_needs_a_name_only_among_several_workflows():
    flows = json.dumps([workflow(name, [{"name": f"{name}-step", "agentRef": "a"}]) for name in ("one", "two")])
    assert '["one", "two"]' in offline("graph", "-f", "-", input=flows).stderr
    assert "two-step" in offline("graph", "workflow/two", "-f", "-", input=flows).stdout


@pytest.mark.parametrize("text", ["\x1b[2J", "\x9b31m", "a\rb\x08", "\u202eabc", "\ud800"])
def test_what_a_terminal_would_act_on_is_escaped_and_json_still_means_the_same(text):
    assert printable(text).isprintable()
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text
