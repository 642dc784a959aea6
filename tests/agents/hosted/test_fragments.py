"""Putting streamed tool calls together. A fragment here is its index, id, name and arguments."""

import json

import pytest

from apps.agents.hosted.vendors.fragments import Fragment, assemble

WHOLE = '{"x": 1}'


def assembled(pieces):
    fragments = [
        Fragment.model_validate({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
        for index, id, name, arguments in pieces
    ]
    return [
        (each["function"]["name"], json.loads(each["function"]["arguments"] or "{}")) for each in assemble(fragments)
    ]


ONE_CALL = {
    "the name with every fragment": [
        (0, "a", "f", ""),
        (0, None, "f", '{"x"'),
        (0, None, "f", ": 1}"),
        (0, None, "f", ""),
    ],
    "no id at all": [(0, None, "f", ""), (0, None, "f", '{"x"'), (0, None, "f", ": 1}")],
    "a new id for each fragment": [(0, "a", "f", ""), (0, "b", "f", '{"x"'), (0, "c", "f", ": 1}"), (0, "d", "f", "")],
    "a new index for each fragment": [(0, "a", "f", ""), (1, None, None, '{"x"'), (2, "a", "f", ": 1}")],
    "no index": [(None, "a", "f", '{"x"'), (None, None, None, ": 1}")],
    "the whole call twice": [(0, "a", "f", WHOLE), (0, "a", "f", WHOLE)],
    "the whole call twice, with no id": [(0, None, "f", WHOLE), (0, None, "f", WHOLE)],
    "in fragments and then whole": [(0, "a", "f", '{"x"'), (0, None, None, ": 1}"), (0, "a", "f", '{"x":1}')],
    "all so far in each fragment": [(0, "a", "f", '{"'), (0, None, None, '{"x": '), (0, None, None, WHOLE)],
    "empty arguments first": [(0, "a", "f", "{}"), (0, "a", "f", '{"x"'), (0, None, None, ": 1}")],
    "the name after the id": [(0, "a", None, None), (0, None, "f", WHOLE)],
    "after an empty entry": [(0, None, None, ""), (1, "a", "f", WHOLE)],
    "arguments as an object": [(0, "a", "f", {"x": 1})],
}
TWO_CALLS = {
    "interleaved": [(0, "a", "f", '{"x"'), (1, "b", "g", ""), (0, None, None, ": 1}")],
    "one index for all": [(0, "a", "f", WHOLE), (0, "b", "g", "{}")],
    "one id for all": [(0, "a", "f", WHOLE), (1, "a", "g", "{}")],
    "no index and no id": [(None, None, "f", {"x": 1}), (None, None, "g", None)],
    "interleaved by id alone": [(None, "a", "f", '{"x"'), (None, "b", "g", ""), (None, "a", None, ": 1}")],
}


@pytest.mark.parametrize("style", ONE_CALL)
def test_one_call_is_one_call_however_it_is_streamed(style):
    assert assembled(ONE_CALL[style]) == [("f", {"x": 1})]


@pytest.mark.parametrize("style", TWO_CALLS)
def test_two_calls_are_told_apart(style):
    assert assembled(TWO_CALLS[style]) == [("f", {"x": 1}), ("g", {})]


@pytest.mark.parametrize("ids", ["ab", "aa", [None, None]])
def test_two_calls_of_one_tool_under_one_index_are_both_kept(ids):
    assert assembled([(0, ids[0], "f", WHOLE), (0, ids[1], "f", '{"x": 2}')]) == [("f", {"x": 1}), ("f", {"x": 2})]


def test_a_nested_object_is_not_taken_for_a_repeat():
    assert assembled([(0, "a", "f", '{"x": '), (0, "a", "f", WHOLE), (0, "a", "f", "}")]) == [("f", {"x": {"x": 1}})]


def test_arguments_that_stop_short_are_not_completed_from_a_fragment():
    pieces = [{"function": {"name": "f", "arguments": each}} for each in ('{"only": ', "{}")]
    [call] = assemble(map(Fragment.model_validate, pieces))
    assert call["function"]["arguments"] == '{"only": {}'
