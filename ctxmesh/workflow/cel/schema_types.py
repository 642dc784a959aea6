"""This module finds the CEL type of a value that fits a JSON Schema.

A schema is read only as far as an expression reaches into it, so `$ref` cycles and blow-ups cost nothing. A schema that
is not valid is reported elsewhere: here, whatever makes no sense is `dyn`.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from ctxmesh.jsontext import Json
from ctxmesh.spelling import MAX_CHOICES
from ctxmesh.workflow.cel.types import BY_KIND, DYN, MAX_ALTERNATIVES, STRING, Enumeration, Type, join
from ctxmesh.workflow.cel.values import KINDS

MAX_SUBSCHEMAS = 256
MAX_EXACT_READING = 100_000
"""How many parts, members and values of one schema are read for exact types. Past it, they go unchecked."""
_KINDS = {
    "boolean": "bool",
    "integer": "int",
    "number": "double",
    "string": "string",
    "array": "list",
    "object": "map",
    "null": "null_type",
}
_UNIONS = ("anyOf", "oneOf")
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
        self._read_exactly = 0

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
        kind = _kind_of(certain)
        if kind in ("list", "map"):
            return _Container(kind, self, certain, possible)
        says_more = kind != "null_type" and any(part.keys() & {"enum", "const", *_UNIONS} for part in certain)
        return _Described(kind, self, certain) if says_more else BY_KIND[kind]

    def exact_type_of(self, schemas: list[Schema]) -> Type | None:
        """Return the exact type of a value that fits all of `schemas`, or None if their unions cannot be followed."""
        members: list[Type] = []
        pending: list[list[Json]] = [list(schemas)]
        try:
            for _ in range(2 * MAX_ALTERNATIVES):
                if self._read_exactly > MAX_EXACT_READING:
                    break
                certain = self._parts(pending.pop(0), _certain_parts)
                self._read_exactly += sum(1 + len(_array(part, key)) for part in certain for key in ("enum", *_UNIONS))
                if alternatives := _open_union(certain):
                    pending += [[*certain, each] for each in alternatives]
                else:
                    members.append(self._member(certain))
                if not pending:
                    return join(members)
        except _Unreadable:
            pass
        return None

    def _member(self, certain: list[Schema]) -> Type:
        """Return the exact type of a value whose every union has been settled by one of `certain`."""
        kind = _kind_of(certain)
        if kind in ("list", "map"):
            possible = self._parts([each for part in certain for each in _conditional_parts(part)], _possible_parts)
            return (_Tuple if kind == "list" else _Record)(kind, self, certain, certain + possible)
        listed = [Enumeration(kind, values) for part in certain if (values := _listed_scalars(part))]
        if not listed or kind == "null_type":
            return BY_KIND[kind]
        return Enumeration(kind, (each for each in listed[0].allowed_values() if all(o.allows(each) for o in listed)))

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


class _Described(Type):
    """A value that must fit the schemas `certain`, which may say more of it than its kind."""

    def __init__(self, kind: str, document: _Document, certain: list[Schema]) -> None:
        super().__init__(kind)
        self._document, self._certain = document, certain

    def exact(self) -> Type:
        return self._exact

    @cached_property
    def _exact(self) -> Type:
        return self._document.exact_type_of(self._certain) or self


class _Container(_Described):
    """A list or a map. `possible` adds, to the schemas that it must fit, those that it may."""

    is_declared = True

    def __init__(self, kind: str, document: _Document, certain: list[Schema], possible: list[Schema]) -> None:
        super().__init__(kind, document, certain)
        self._possible = possible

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


class _Record(_Container):
    """The exact type of a map, whose keys an enum may list."""

    def exact(self) -> Type:
        return self

    def key(self) -> Type:
        listed = self._document.type_of([part.get("propertyNames") for part in self._certain]).exact()
        return listed if listed.kind == "string" else STRING

    def field(self, name: str) -> Type | None:
        found = super().field(name) if self.key().allows(name) else None
        return found and found.exact()

    def field_names(self) -> Collection[str]:
        return self._names or list(islice(self.key().allowed_values(), MAX_CHOICES))


class _Tuple(_Container):
    """The exact type of a list, which may have a schema for each of its first positions."""

    def exact(self) -> Type:
        return self

    def at(self, position: int) -> Type | None:
        if any(type(most := part.get("maxItems")) is int and position >= most for part in self._certain):
            return None
        schemas = [_schema_at(part, position) for part in self._certain]
        return None if any(each is False for each in schemas) else self._document.type_of(schemas).exact()

    @cached_property
    def _element(self) -> Type:
        length = max(len(_prefix(part)) for part in self._certain)
        if length > MAX_ALTERNATIVES:
            return DYN
        return join(filter(None, map(self.at, range(length + 1))))


def _prefix(schema: Schema) -> list[Json]:
    """Return a tuple's schemas. Before draft 2020-12 they were a list in `items`."""
    return _array(schema, "prefixItems") or _array(schema, "items")


def _schema_at(schema: Schema, position: int) -> Json:
    if position < len(prefix := _prefix(schema)):
        return prefix[position]
    return schema.get("additionalItems" if isinstance(schema.get("items"), list) else "items")


def _kind_of(certain: list[Schema]) -> str:
    kinds = {kind for part in certain if (kind := _stated_kind(part))}
    if not any("type" in part for part in certain):
        kinds |= {"map" for part in certain if "properties" in part}
    return "int" if kinds == {"int", "double"} else kinds.pop() if len(kinds) == 1 else "dyn"


def _listed_scalars(schema: Schema) -> list[Json]:
    values = _listed(schema)
    return [] if any(isinstance(value, list | dict) for value in values) else values


def _listed(schema: Schema) -> list[Json]:
    return [schema["const"]] if "const" in schema else _array(schema, "enum")


def _unions(schema: Schema) -> Iterator[list[Json]]:
    """Yield the members of each union, null aside."""
    for keyword in _UNIONS:
        yield [each for each in _array(schema, keyword) if _stated_kind(each) != "null_type"]


def _open_union(certain: list[Schema]) -> list[Json]:
    """Return the members of the first union of which none is among `certain`."""
    known = set(map(id, certain))
    for members in (members for part in certain for members in _unions(part)):
        if len(members) > MAX_ALTERNATIVES or not all(isinstance(each, dict) for each in members):
            raise _Unreadable
        if members and known.isdisjoint(map(id, members)):
            return members
    return []


def _certain_parts(schema: Schema) -> Iterator[Json]:
    yield from _array(schema, "allOf")
    yield from (members[0] for members in _unions(schema) if len(members) == 1)  # an optional value, as a rule


def _possible_parts(schema: Schema) -> Iterator[Json]:
    for keyword in ("allOf", *_UNIONS):
        yield from _array(schema, keyword)
    yield from _conditional_parts(schema)


def _conditional_parts(schema: Schema) -> Iterator[Json]:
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
        kinds = {KINDS.get(type(value), "dyn") for value in _listed(schema)}
    if len(kinds) > 1:
        kinds.discard("null_type")
    return "double" if kinds == {"int", "double"} else kinds.pop() if len(kinds) == 1 else None


def _pointer_key(token: str) -> str:
    return token.replace("~1", "/").replace("~0", "~")


def _array(schema: Schema, keyword: str) -> list[Json]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _object(schema: Schema, keyword: str) -> Schema:
    return value if isinstance(value := schema.get(keyword), dict) else {}
