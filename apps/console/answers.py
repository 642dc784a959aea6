"""The form in which a person answers a question or sends a signal. Its fields come from a JSON Schema."""

import json
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict

from ctxmesh import jsontext
from ctxmesh.cli.terminal.text import printable
from ctxmesh.errors import Fault
from ctxmesh.jsontext import Json

MAX_FIELDS = 50
MAX_ROWS = 16
_ABSENT: Any = object()


@dataclass(frozen=True)
class _Part:
    """One field's share of the answer: a property of an object, or the whole of it."""

    key: str | None
    schema: dict[str, Json]
    is_required: bool
    takes_null: bool
    start: Json

    @property
    def choices(self) -> list[Json] | None:
        if isinstance(options := self.schema.get("enum"), list):
            return options
        return [True, False] if self.schema.get("type") == "boolean" else None

    @property
    def is_prose(self) -> bool:
        return self.choices is None and self.schema.get("type") == "string"

    def text_of(self, value: Json) -> str:
        if value is _ABSENT or (value is None and self.takes_null):
            return ""
        if self.is_prose and isinstance(value, str):
            return value
        return json.dumps(value, ensure_ascii=False, indent=None if self.choices else 2)

    def field(self, label_of_the_whole: str) -> forms.Field:
        label = self.schema.get("title") or self.key or label_of_the_whole
        text, about = self.text_of(self.start), str(self.schema.get("description", ""))
        widget: forms.Widget
        if self.choices is not None:
            widget = forms.Select(choices=[("", ""), *((self.text_of(each), _name(each)) for each in self.choices)])
        elif self.schema.get("type") in ("integer", "number"):
            widget = forms.TextInput({"inputmode": "decimal"})
        else:
            rows = min(max(text.count("\n") + 1 + len(text) // 100, 2), MAX_ROWS)
            widget = forms.Textarea({"rows": rows, "class": "prose" if self.is_prose else ""})
            about = about if self.is_prose else f"{about} As JSON.".strip()
        return forms.CharField(label=label, help_text=about, initial=text, required=False, strip=False, widget=widget)

    def value_of(self, typed: str) -> Json:
        """Return what the text stands for. A field that was not touched gives exactly the value that it began with."""
        if self.start is not _ABSENT and typed == printable(self.text_of(self.start).replace("\r\n", "\n")):
            return self.start
        if not (typed if self.is_prose else typed.strip()):
            if self.is_prose and self.start is not _ABSENT and not self.takes_null:
                return ""
            return None if self.takes_null and self.is_required else _ABSENT
        return typed if self.is_prose else jsontext.loads(typed)


class AnswerForm(forms.Form):
    """It only turns text into JSON. Whether that fits the schema is for the engine to say, as it does for the API."""

    def __init__(self, run_id: object, action: Json, data: QueryDict | None = None, label: str = "Your answer") -> None:
        super().__init__(data, auto_id=f"{run_id}-%s", label_suffix="")
        self._parts = {f"field-{index}": part for index, part in enumerate(_parts(action["schema"], action["input"]))}
        self.fields.update({name: part.field(label) for name, part in self._parts.items()})
        self.output: Json = None
        input, keys = action["input"], {part.key for part in self._parts.values()}
        unused = {key: input[key] for key in input if key not in keys} or None if isinstance(input, dict) else input
        self.context = None if None in keys else unused
        """What the step's input holds beside the fields' first values."""

    def clean(self) -> None:
        values = {}
        for name, part in self._parts.items():
            try:
                if (value := part.value_of(self.cleaned_data.get(name, ""))) is not _ABSENT:
                    values[part.key] = value
                elif part.is_required:
                    self.add_error(name, "This needs an answer.")
            except jsontext.JsonError as error:
                is_number = part.schema.get("type") in ("integer", "number")
                self.add_error(name, "This should be a number, such as 12.5." if is_number else f"This {error}.")
        self.output = values.get(None, values)

    def add_faults(self, faults: list[Fault]) -> None:
        """Show each of the engine's faults at the field that it is about."""
        names = {part.key: name for name, part in self._parts.items()}
        for fault in faults:
            name = names.get(None) or (names.get(str(fault.path[1])) if fault.path[1:] else None)
            self.add_error(name, str(Fault(fault.path[1 if None in names or not name else 2 :], fault.message)))


def _parts(root: Json, input: Json) -> list[_Part]:
    schema, takes_null = _plain(root, root)
    properties = schema.get("properties")
    if not (isinstance(properties, dict) and 0 < len(properties) <= MAX_FIELDS):
        return [_Part(None, schema, True, takes_null or root is None, _ABSENT if input is None else input)]
    parts = []
    for key, each in properties.items():
        part, takes_null = _plain(each, root)
        start = input[key] if isinstance(input, dict) and key in input else part.get("default", _ABSENT)
        parts.append(_Part(key, part, key in schema.get("required", ()), takes_null, start))
    return parts


def _plain(schema: Json, root: Json) -> tuple[dict[str, Json], bool]:
    """Look through the `$ref`, and the union with null, in which pydantic and zod wrap a type. Say if null fits."""
    takes_null = False
    match schema:
        case {"anyOf": [dict(only), {"type": "null"}]}:
            schema, takes_null = only | schema, True
        case {"type": [str(only), "null"]}:
            schema, takes_null = schema | {"type": only}, True
    match schema:
        case {"$ref": str(ref)} if ref.startswith("#/$defs/"):
            target = root.get("$defs", {}).get(ref.removeprefix("#/$defs/"))
            schema = target | {"title": None} | schema if isinstance(target, dict) else schema
    return schema if isinstance(schema, dict) else {}, takes_null


def _name(choice: Json) -> str:
    if isinstance(choice, bool):
        return "Yes" if choice else "No"
    return choice if isinstance(choice, str) else json.dumps(choice, ensure_ascii=False)
