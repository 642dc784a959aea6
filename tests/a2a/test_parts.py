import pytest
from a2a.helpers import new_data_part
from a2a.types import Message, Part
from google.protobuf.json_format import MessageToJson, Parse
from hypothesis import example, given, settings
from hypothesis import strategies as st

from apps.a2a import parts

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


def nested(depth):
    return {"in": nested(depth - 1)} if depth else 1


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(VALUES, st.booleans())
@example({"\ud800": "\udfff"}, False)
@example("\ud800", False)
@example([2**53 + 1], False)
@example(nested(parts.MAX_DATA_DEPTH - 1), False)
@example(nested(99), False)
def test_every_json_value_comes_through_a_part_unchanged(value, as_text):
    sent = MessageToJson(Message(parts=[parts.part_of(value, as_text)]))
    assert parts.value_of(Parse(sent, Message()).parts) == value


OBJECT = {"type": "object"}


@pytest.mark.parametrize(
    ("given_parts", "schema", "value"),
    [
        ([], None, None),
        ([Part(text="a"), Part(text="b")], None, "a\nb"),
        ([Part(text="42")], None, "42"),
        ([Part(text="42")], {"type": "string"}, "42"),
        ([Part(text="42")], {"type": "integer"}, 42),
        ([Part(text="no JSON")], OBJECT, "no JSON"),
        ([Part(text="Here:"), new_data_part({"n": 1})], None, ["Here:", {"n": 1}]),
        ([Part(text="Here:"), new_data_part({"n": 1})], OBJECT, {"n": 1}),
        ([Part(raw=b"\xff", filename="a.bin")], None, {"raw": "/w==", "filename": "a.bin"}),
    ],
)
def test_parts_are_read_plainly_unless_the_schema_wants_another_reading(given_parts, schema, value):
    assert repr(parts.value_of(given_parts, schema)) == repr(value)
