"""This module holds the base model of every document that users write, and words the faults of a malformed one."""

from collections.abc import Iterator
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from ctxmesh import patterns
from ctxmesh.errors import Fault, Path, did_you_mean, invalid
from ctxmesh.jsontext import Json

DNS_LABEL = patterns.DNS_LABEL
MAX_FAULTS = 200
_MAX_EXAMINED_FAULTS = 10_000
_MAX_KEY_LENGTH = 320

Name = Annotated[str, Field(pattern=DNS_LABEL, max_length=63)]


class Shape(BaseModel):
    """Strictly typed, camelCase on the wire, and closed to unknown fields. Field docstrings reach every schema."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        """Treat a null as a field that is left out, as Kubernetes does. A field of any JSON keeps its null."""
        if not isinstance(data, dict) or None not in data.values():
            return data
        typed = {field.alias for field in cls.model_fields.values() if field.annotation is not Any}
        return {key: value for key, value in data.items() if value is not None or key not in typed}

    @classmethod
    def parse(cls, data: Json, what: str = "The request", at: Path = ()) -> Self:
        """Return the parsed document, or refuse with a 422 that lists all of its faults."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            if error.error_count() > _MAX_EXAMINED_FAULTS:  # pydantic lists all of them or none, at a kilobyte each
                raise invalid(f"{what} is malformed", [Fault(at, f"has {error.error_count():,} faults")]) from None
            faults = [_fault(cls, each, at) for each in error.errors(include_url=False)[:MAX_FAULTS]]
            raise invalid(f"{what} is malformed", faults) from None

    def written(self) -> Json:
        """Return the document with only the fields that its author set."""
        return self.model_dump(by_alias=True, exclude_unset=True)


def without_unset(parsed: Any, data: Json) -> Json:
    """Return `data`, which `parsed` was made from, exactly as it is but for the nulls that meant "unset"."""
    if isinstance(parsed, Shape):
        fields = {type(parsed).model_fields[name].alias: getattr(parsed, name) for name in parsed.model_fields_set}
        return {key: without_unset(fields[key], value) for key, value in data.items() if key in fields}
    return list(map(without_unset, parsed, data)) if isinstance(parsed, list) else data


def message_of(error: ErrorDetails) -> str:
    """Return pydantic's message, unless it would show a regular expression."""
    return patterns.mismatch(error["ctx"]["pattern"]) if error["type"] == "string_pattern_mismatch" else error["msg"]


def _fault(shape: type[BaseModel], error: ErrorDetails, at: Path) -> Fault:
    path, message = error["loc"], message_of(error).removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "extra_forbidden":
        message = "unknown field" + did_you_mean(str(path[-1]), _fields_at(shape, path[:-1]))
    elif error["type"] == "missing":
        message = "is required"
    elif error["type"] == "model_type":
        message = "should be an object"
    return Fault((*at, *(part[:_MAX_KEY_LENGTH] if isinstance(part, str) else part for part in path)), message)


def _fields_at(annotation: Any, path: Path) -> Iterator[str]:
    """Yield the field names of the models that `path` leads to."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        is_container = getattr(annotation, "__origin__", None) in (list, dict)
        for inner in get_args(annotation):
            yield from _fields_at(inner, path[1:] if is_container else path)
        return
    for name, field in annotation.model_fields.items():
        if not path:
            yield field.alias or name
        elif field.alias == path[0]:
            yield from _fields_at(field.annotation, path[1:])
