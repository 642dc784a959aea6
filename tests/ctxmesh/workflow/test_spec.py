import pytest

from ctxmesh.errors import Refusal
from ctxmesh.specs.workflow import WorkflowSpec
from tests.support.compiling import spec, step


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"nxet": "a"}, "nxet"),
        ({"name": "two words"}, "name"),
        ({"retries": -1}, "retries"),
        ({"timeoutSeconds": 0}, "timeoutSeconds"),
        ({"retryDelaySeconds": float("inf")}, "retryDelaySeconds"),
        ({"input": {"x": [1]}}, "input.x"),
        ({"input": {"x": float("nan")}}, "input.x"),
        ({"input": {"x": "1" * 4097}}, "input.x"),
        ({"branches": [{"when": "1" * 4097, "to": "a"}]}, "branches[0].when"),
        ({"branches": [{"when": "true", "to": "a"}] * 65}, "branches"),
        ({"loop": {"until": "true", "do": "a"}}, "loop.maxIterations"),
        ({"map": {"over": "[]", "do": "a", "completion": "most"}}, "map.completion"),
        ({"catch": [{"errors": [], "next": "a"}]}, "catch[0].errors"),
        ({"approval": {"by": "anyone"}}, "approval.by"),
        ({"approval": "yes"}, "approval"),
    ],
)
def test_a_malformed_step_has_one_fault_at_its_path(fields, path):
    with pytest.raises(Refusal) as raised:
        spec(step("a") | fields)
    assert [fault.where for fault in raised.value.faults] == [f"steps[0].{path}"]


@pytest.mark.parametrize("count", [0, 129])
def test_a_workflow_has_from_1_to_128_steps(count):
    with pytest.raises(Refusal, match="steps"):
        spec(*(step(f"s{n}") for n in range(count)))


def test_the_hash_follows_meaning_and_not_form():
    plain = spec(step("a", input={"x": "1", "y": "2"}, timeoutSeconds=5))
    spelled_out = step("a", input={"y": "2", "x": "1"}, timeoutSeconds=5.0, retries=0, next="")
    assert spec(dict(reversed(spelled_out.items())), budget={"maxFanOut": 4}).hash == plain.hash
    assert WorkflowSpec.parse(plain.written()).hash == plain.hash
    assert len({spec(step("a", input=each)).hash for each in (None, {}, {"x": None}, {"x": 1}, {"x": True})}) == 5


def test_on_error_catches_whatever_catch_does_not():
    first = spec(step("a", catch=[{"errors": ["timeout"], "next": "b"}], onError="c")).first
    assert [(each.errors, each.next) for each in first.catchers] == [(["timeout"], "b"), (["*"], "c")]


@pytest.mark.parametrize(("approval", "gate"), [(False, None), (True, {}), ({"by": "editor"}, {"by": "editor"})])
def test_approval_names_who_decides(approval, gate):
    found = spec(step("a", approval=approval)).first.gate
    assert (found and found.written()) == gate


def test_every_field_is_described_in_the_json_schema():
    schema = WorkflowSpec.model_json_schema()
    shapes = [schema, *schema["$defs"].values()]
    assert [name for shape in shapes for name, field in shape["properties"].items() if "description" not in field] == []


def test_each_rule_of_approval_has_one_hash_which_never_changes():
    hashes = [spec(step("a", approval=each)).hash for each in (True, {}, {"by": "owner"}, {"by": "editor"})]
    assert [each[:8] for each in hashes] == ["03c9b165", "03c9b165", "3d09daac", "0b4b88f3"]
