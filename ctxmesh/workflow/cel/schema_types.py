"""This module finds the CEL type of a value that fits a JSON Schema.

A schema is read only as far as an expression reaches into it, so `$ref` cycles and blow-ups cost nothing. A schema that
is not valid is reported elsewhere: here, whatever makes no sense is `dyn`.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from urllib.parse import unquote

from ctxmesh.jsontext import Json
from ctxmesh.workflow.cel.types import BY_KIND, DYN, STRING, Type, join
from ctxmesh.workflow.cel.values import KINDS

MAX_SUBSCHEMAS = 256
_KINDS = {
    "boolean": "bool",
    "integer": "int",
    "number": "double",
    "string": "string",
    "array": "list",
    "object": "map",
    "null": "null_type",
}
_OTHER_FIELDS = ("additionalProperties", "unevaluatedProperties")

Schema = dict[str, Json]


def schema_type(schema: Schema) -> Type:
    return _Document(schema).type_of([schema])


class _Unreadable(Exception):
    """A schema has too many parts, or a reference that only a full validator could follow."""


class _Document:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._types: dict[tuple[int, ...], Type] = {}

    def type_of(self, schemas: list[Json]) -> Type:
        """Return the type of a value that fits all of `schemas`."""
        key = tuple(map(id, schemas))
        if key not in self._types:
            try:
                self._types[key] = self._read(schemas)
            except _Unreadable:
                self._types[key] = DYN
        return self._types[key]

    def _read(self, schemas: list[Json]) -> Type:
        certain, possible = self._parts(schemas, _certain_parts), self._parts(schemas, _possible_parts)
        kinds = {kind for part in certain if (kind := _stated_kind(part))}
        if not any("type" in part for part in certain):
            kinds |= {"map" for part in certain if "properties" in part}
        kind = "int" if kinds == {"int", "double"} else kinds.pop() if len(kinds) == 1 else "dyn"
        return _Container(kind, self, certain, possible) if kind in ("list", "map") else BY_KIND[kind]

    def _parts(self, schemas: list[Json], inner: Callable[[Schema], Iterator[Json]]) -> list[Schema]:
        """Return `schemas`, and those that they apply to the same value."""
        found: dict[int, Schema] = {}
        pending = list(schemas)
        while pending:
            if len(found) + len(pending) > MAX_SUBSCHEMAS:
                raise _Unreadable
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += [*inner(schema), *self._referenced(schema)]
        return list(found.values())

    def _referenced(self, schema: Schema) -> Iterator[Json]:
        if "$dynamicRef" in schema or "$recursiveRef" in schema or ("$id" in schema and schema is not self._root):
            raise _Unreadable
        if "$ref" in schema:
            base, *pointer = unquote(str(schema["$ref"])).split("/")
            if base != "#":
                raise _Unreadable
            target: Json = self._root
            try:
                for token in pointer:
                    target = target[int(token) if isinstance(target, list) else _pointer_key(token)]
            except (LookupError, TypeError, ValueError):
                raise _Unreadable from None
            yield target


class _Container(Type):
    """A list or a map. `certain` are the schemas that it must fit; `possible` adds those that it may."""

    def __init__(self, kind: str, document: _Document, certain: list[Schema], possible: list[Schema]) -> None:
        super().__init__(kind)
        self._document, self._certain, self._possible = document, certain, possible

    def element(self) -> Type:
        return self._element

    def key(self) -> Type:
        return STRING

    def field(self, name: str) -> Type | None:
        if declared := [fields[name] for part in self._certain if name in (fields := _object(part, "properties"))]:
            return self._document.type_of(declared)
        return DYN if name in self._names else self._rest

    def field_names(self) -> Collection[str]:
        return self._names

    @cached_property
    def _names(self) -> Collection[str]:
        names = [name for part in self._possible for name in [*_object(part, "properties"), *_array(part, "required")]]
        return dict.fromkeys(name for name in names if isinstance(name, str))

    @cached_property
    def _rest(self) -> Type | None:
        if any("patternProperties" in part for part in self._possible):
            return DYN
        is_open = any(part.get(keyword, False) is not False for part in self._possible for keyword in _OTHER_FIELDS)
        if not is_open and any("properties" in part for part in self._certain):
            return None
        return self._document.type_of([part.get("additionalProperties") for part in self._certain])

    @cached_property
    def _element(self) -> Type:
        if self.kind == "map":
            return join(filter(None, [*map(self.field, self._names), self._rest]))
        return self._document.type_of([part.get("items") for part in self._certain if "prefixItems" not in part])


def _certain_parts(schema: Schema) -> Iterator[Json]:
    yield from _array(schema, "allOf")
    for keyword in ("anyOf", "oneOf"):
        alternatives = [each for each in _array(schema, keyword) if _stated_kind(each) != "null_type"]
        if len(alternatives) == 1:  # how an optional value is usually written
            yield alternatives[0]


def _possible_parts(schema: Schema) -> Iterator[Json]:
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from _array(schema, keyword)
    for keyword in ("dependentSchemas", "dependencies"):
        yield from _object(schema, keyword).values()
    yield from (schema[keyword] for keyword in ("if", "then", "else") if keyword in schema)


def _stated_kind(schema: Json) -> str | None:
    """Return the one kind, null aside, that a schema's `type`, `const` or `enum` allows."""
    if not isinstance(schema, dict):
        return None
    if "type" in schema:
        kinds = {_KINDS.get(str(name), "dyn") for name in _array(schema, "type") or [schema["type"]]}
    else:
        values = [schema["const"]] if "const" in schema else _array(schema, "enum")
        kinds = {KINDS.get(type(value), "dyn") for value in values}
    if len(kinds) > 1:
        kinds.discard("null_type")
    return "double" if kinds == {"int", "double"} else kinds.pop() if len(kinds) == 1 else None


def _pointer_key(token: str) -> str:
    return token.replace("~1", "/").replace("~0", "~")


def _array(schema: Schema, keyword: str) -> list[Json]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _object(schema: Schema, keyword: str) -> Schema:
    return value if isinstance(value := schema.get(keyword), dict) else {}
