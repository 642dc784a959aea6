import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.agents.hosted.answers import Speech, spoken, structured
from apps.agents.hosted.toolbox import Toolbox

OBJECT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    "text",
    [
        '{"n": 1}',
        '```json\n{"n": 1}\n```',
        '```\r\n{"n": 1}\r\n```',
        '```json\n{"n": 1}',
        'Here it is:\n```JSON\n{"n": 1}\n```\nAnything {else}?',
        'First `{"m": 0}`, as in ```{"m": 0}```, then\n```json\n{"n": 1}\n```',
        '<think>Is it {"n": 2}?</think>\n{"n": 1}',
        'Is it {"n": 2}? No.</think>{"n": 1}',
        'Sure [1]: {"n": 1}. Bye.',
    ],
)
def test_json_is_found_however_a_model_wraps_it(text):
    assert structured(spoken(text), OBJECT) == ({"n": 1}, None)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["```", "</think>", "<think>", "{", "]", '"', "\n", "é"])).map("".join))
def test_plain_json_is_taken_as_it_is_whatever_its_strings_hold(text):
    assert structured(spoken(json.dumps({"n": 1, "text": text})), OBJECT) == ({"n": 1, "text": text}, None)


@pytest.mark.parametrize(("text", "value"), [("billing", "billing"), ('"billing"', "billing"), ("42", "42")])
def test_a_schema_for_a_string_takes_bare_text(text, value):
    assert structured(text, {"type": "string"}) == (value, None)


def test_an_example_is_not_taken_for_the_answer():
    text = 'For example ```{"n": 1}``` would do. Mine is:\n```json\n{"n": 2}\n```'
    assert structured(text, OBJECT)[1] == "The output holds several different answers."


def test_a_misfit_is_named_by_its_path():
    assert "output.n" in structured('```json\n{"n": "one"}\n```', OBJECT)[1]
    assert structured("I would rather not.", OBJECT)[1] == "The output is not valid JSON."


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<th", "ink>", " ", "\n", "a"])))
def test_the_pieces_that_are_shown_add_up_to_the_answer(pieces):
    assert "".join(map(Speech().add, pieces)) == spoken("".join(pieces))


@pytest.mark.parametrize("text", ['Set it to:\n```json\n"on"\n```', '"Yes," she said. {"n": 1}', "[1]"])
def test_prose_is_never_searched_for_json(text):
    assert structured(text, {"type": "string"}) == (text, None)


def test_every_tool_gets_a_name_of_its_own_that_a_chat_api_accepts():
    names = ["find", "files.read", "x" * 70, "delegate_to", "delegate.to", "drop"]
    tools = [{"name": each} for each in names]
    toolbox = Toolbox([{"name": "delegate_to"}], {"crm": tools, "wiki": tools[:1]}, deny=["drop"])
    offered = [each["name"] for each in toolbox.functions]
    assert offered == ["delegate_to", "find", "files_read", "x" * 64, "crm_delegate_to", "wiki_find"]
    resolved = [toolbox.resolve({"id": "1", "name": each, "arguments": {}}) for each in offered]
    assert [toolbox.alias_of(each) for each in resolved] == offered
    assert [(each.get("server"), each["name"]) for each in resolved[::5]] == [(None, "delegate_to"), ("wiki", "find")]
