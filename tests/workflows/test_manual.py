"""The examples in docs/workflows.md, docs/waiting.md and docs/expressions.md are true."""

import json
import re
from pathlib import Path

import pytest

from ctxmesh import manifests
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel.functions import FUNCTIONS
from ctxmesh.workflow.compiler import World, check_workflow
from tests.support.compiling import fields
from tests.support.expressions import evaluate

DOCS = Path(__file__).parents[2] / "docs"
WORKFLOWS = (DOCS / "workflows.md").read_text(encoding="utf-8")
WAITING = (DOCS / "waiting.md").read_text(encoding="utf-8")
EXPRESSIONS = (DOCS / "expressions.md").read_text(encoding="utf-8")


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def verdicts(page):
    documents = [document.value for block in blocks("yaml", page) for document in manifests.read(block.encode())]
    specs = {document["metadata"]["name"]: WorkflowSpec.parse(document["spec"]) for document in documents}
    agents = dict.fromkeys(re.findall(r"agentRef: ([\w-]+)", page), "finance")
    return [check_workflow(name, spec, World({"finance"}, agents, specs)) for name, spec in specs.items()]


def test_the_manifests_are_sound_and_draw_no_warning():
    assert [verdict.faults + verdict.warnings for verdict in verdicts(WORKFLOWS + WAITING)] == [[]] * 5


def test_the_sample_fault_is_what_the_compiler_says():
    misspelt = verdicts(WORKFLOWS.replace("output.amount > 500", "output.amuont > 500"))[0]
    assert [f"{fault}\n" for fault in misspelt.faults] == blocks("text", WORKFLOWS)


def test_every_field_is_documented():
    schema = WorkflowSpec.model_json_schema()
    names = {name for shape in [schema, *schema["$defs"].values()] for name in shape["properties"]}
    assert {name for name in names if not re.search(rf"[`{{]{name}[`:}},]|, {name}[:}}]", WORKFLOWS + WAITING)} == set()


def test_every_function_is_documented():
    assert {name for name in FUNCTIONS if f"`{name.removeprefix('.')}`" not in EXPRESSIONS} == set()


@pytest.mark.parametrize(("source", "result"), re.findall(r"\| `([^`]+)` \| `([^`]+)` \|$", EXPRESSIONS, re.MULTILINE))
def test_an_example_gives_its_result(source, result):
    [value] = blocks("json", EXPRESSIONS)
    schema = fields(count="integer", score="number") | {"additionalProperties": True}
    assert json.dumps(evaluate(source, json.loads(value), schema)) == result
