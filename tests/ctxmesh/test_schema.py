"""What editors and pre-commit are given."""

import json
import shlex
import shutil

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

from ctxmesh.cli.main import main
from ctxmesh.manifests import files_at, read
from tests.support.manifests import agent, manifest, workflow
from tests.support.platform import ROOT


@pytest.fixture(scope="module")
def schema():
    printed = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    Draft7Validator.check_schema(printed)
    return printed


def test_every_example_fits_the_schema_also_as_get_prints_it(schema):
    files = [*files_at(ROOT / "examples"), ROOT / "apps/devtools/demo/office.yaml"]
    examples = [each.value for file in files for each in read(file.read_bytes()) if "ctxmesh" in str(each.value)]
    served = [
        {**each, "metadata": {**each["metadata"], "uid": "1", "generation": 2}, "status": {}} for each in examples
    ]
    assert len({each["kind"] for each in examples}) >= 5
    for value in (*examples, {"apiVersion": "v1", "kind": "List", "items": served}):
        Draft7Validator(schema).validate(value)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (workflow("w", [{"name": "a", "agentReff": "a"}]), "$.spec.steps[0]"),
        (agent("a", maxTurns="many"), "$.spec.maxTurns"),
        (agent("Capital"), "$.metadata.name"),
        (manifest("Agent", "a", None, {}), "$.kind"),
    ],
)
def test_a_mistake_is_marked_once_and_where_it_is(schema, value, path):
    assert [error.json_path for error in Draft7Validator(schema).iter_errors(value)] == [path]


def test_every_field_has_hover_text(schema):
    shapes = schema["definitions"]
    fields = [(name, *field) for name, shape in shapes.items() for field in shape.get("properties", {}).items()]
    assert [(name, field) for name, field, about in fields if not about.keys() & {"description", "$ref"}] == []


def test_the_pre_commit_hook_fails_on_a_reference_that_an_edit_broke(tmp_path, monkeypatch):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    _, *arguments = [*shlex.split(hook["entry"]), *hook["args"]]
    agents = shutil.copytree(ROOT / "examples/reviews", tmp_path / "manifests") / "agents.yaml"
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, arguments).exit_code == 0
    agents.write_text(agents.read_text().replace("refunder", "payer"))
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, "manifests/workflow.yaml:" in result.stdout) == (1, True)
