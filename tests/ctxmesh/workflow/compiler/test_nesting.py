import pytest

from tests.support.compiling import check, fields, spec, step

NESTED = {"pay": spec(step("a"), inputSchema={**fields(cents="integer", note="string"), "required": ["cents"]})}
SCHEMA = "the inputSchema of workflow 'pay'"


@pytest.mark.parametrize(
    ("input", "expected"),
    [
        ({"cents": "item * 1.0", "note": None, "other": True}, []),
        ({"cents": "input.anything", "note": "duration('1s')"}, []),
        (None, []),
        ({"cnets": "item"}, [f"spec.steps[1].input: lacks 'cents', which {SCHEMA} requires"]),
        ({"cents": 1, "note": "item"}, [f"spec.steps[1].input.note: is of type int, but {SCHEMA} takes string"]),
    ],
)
def test_an_input_that_a_nested_workflow_would_refuse_draws_a_warning(input, expected):
    each = step("each", map={"over": "[1]", "do": "call"})
    verdict = check(each, step("call", workflowRef="pay", input=input), workflows=NESTED)
    assert (verdict.faults, [warning.message for warning in verdict.warnings]) == ([], expected)
