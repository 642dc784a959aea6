"""The form that a question's schema gives."""

from typing import Literal

import pytest
from django import forms
from django.http import QueryDict
from pydantic import BaseModel, Field

from apps.console.answers import AnswerForm
from ctxmesh import schemas
from ctxmesh.cli.terminal.text import printable


class Edit(BaseModel):
    text: str = Field(max_length=20)
    tone: Literal["warm", "dry"]
    publish: bool
    copies: int = 1
    note: str | None = None
    tags: list[str] = []


SCHEMA = Edit.model_json_schema()


def filled(schema, input=None, **typed):
    """Return the form as a browser sends it back, with these fields changed, by their labels."""
    action, data = {"schema": schema, "input": input}, QueryDict(mutable=True)
    for field in AnswerForm("run", action):
        data[field.name] = typed.get(field.label.replace(" ", "_"), field.initial)
    form = AnswerForm("run", action, data)
    form.is_valid()
    return form


def test_each_property_gets_the_control_for_its_type_and_starts_with_the_input():
    form = AnswerForm("run", {"schema": SCHEMA, "input": {"text": "Hi", "tone": "dry", "order": "A-17"}})
    assert [(type(each.field.widget), each.initial) for each in form] == [
        (forms.Textarea, "Hi"),
        (forms.Select, '"dry"'),
        (forms.Select, ""),
        (forms.TextInput, "1"),
        (forms.Textarea, ""),
        (forms.Textarea, "[]"),
    ]
    assert form.context == {"order": "A-17"}


def test_what_is_typed_becomes_json():
    form = filled(SCHEMA, Text=" a\nb", Tone='"warm"', Publish="false", Copies="3", Tags='["x"]')
    assert form.output == {"text": " a\nb", "tone": "warm", "publish": False, "copies": 3, "note": None, "tags": ["x"]}


@pytest.mark.parametrize("input", [{"n": 2**60, "list": [1.0, None]}, "a\r\nb\0", "", [], False])
@pytest.mark.parametrize("schema", [None, {"type": "string"}])
def test_a_form_that_is_not_touched_gives_its_input_back_exactly(schema, input):
    action = {"schema": schema, "input": input}
    shown = {field.name: printable(field.initial.replace("\r\n", "\n")) for field in AnswerForm("run", action)}
    form = AnswerForm("run", action, shown)
    assert form.is_valid()
    assert repr(form.output) == repr(input)


def test_text_that_is_missing_or_is_no_value_is_named_at_its_field():
    form = filled(SCHEMA, Text="Hi", Tone='"dry"', Copies="many", Tags="[")
    errors = {field.label: field.errors[0] for field in form if field.errors}
    assert errors.keys() == {"Publish", "Copies", "Tags"}
    assert errors["Copies"] == "This should be a number, such as 12.5."


def test_the_schemas_faults_are_shown_at_their_fields():
    form = filled(SCHEMA, Text="x" * 21, Tone='"dry"', Publish="true", Tags="[1]")
    form.add_faults(schemas.mismatches(SCHEMA, form.output, ("output",)))
    errors = {field.label: field.errors[0] for field in form if field.errors}
    assert "20 characters" in errors["Text"]
    assert errors["Tags"].startswith("[0]: ")
