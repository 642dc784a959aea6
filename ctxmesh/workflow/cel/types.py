"""These types say what is known of a value before a run. Any value may also be null, and what is not known is `dyn`.

A type decides what is a fault, and whether a number is an int or a double. Its `exact` form also knows enums, unions
and tuples. That form decides only what draws a warning, so it can learn more without changing what a workflow does.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from ctxmesh.workflow.cel.values import KINDS, NUMBERS, Value

MAX_ALTERNATIVES = 64


class Type:
    is_declared = False
    """Whether it is a list or a map that a schema describes."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def element(self) -> "Type":
        """Return the type of a list's element, an optional's value, or a map's value under a key that is not known."""
        return DYN

    def at(self, position: int) -> "Type | None":
        """Return the type at one position of a list, or None if the list cannot be that long."""
        return self.element()

    def key(self) -> "Type":
        return DYN

    def field(self, name: str) -> "Type | None":
        """Return a field's type, or None if a schema rules the field out."""
        return DYN

    def field_names(self) -> Collection[str]:
        return ()

    def exact(self) -> "Type":
        return self

    def allows(self, value: Value) -> bool:
        """Tell whether a value is one that an enum lists. Any other type allows every value."""
        return True

    def allowed_values(self) -> Iterable[Value]:
        return ()

    def name(self, depth: int = 2) -> str:
        if self.kind in ("list", "optional_type") and depth:
            return f"{self.kind.removesuffix('_type')}({self.element().name(depth - 1)})"
        return self.kind


class Enumeration(Type):
    """A scalar that has one of the listed values."""

    def __init__(self, kind: str, values: Iterable[Value]) -> None:
        super().__init__(kind)
        self._values = {(type(value) is bool, value): value for value in values}  # True and 1 are one key otherwise

    def allows(self, value: Value) -> bool:
        return value is None or (type(value) is bool, value) in self._values

    def allowed_values(self) -> Iterable[Value]:
        return self._values.values()


class OptionalType(Type):
    def __init__(self, value: Type) -> None:
        super().__init__("optional_type")
        self._value = value

    def element(self) -> Type:
        return self._value


class ListType(Type):
    def __init__(self, element: Type) -> None:
        super().__init__("list")
        self._element = element

    def element(self) -> Type:
        return self._element


class MapType(Type):
    """A map with some known fields. `rest` is the type of any other field, or None if there can be none."""

    def __init__(self, fields: Mapping[str, Type], rest: Type | None, key: Type) -> None:
        super().__init__("map")
        self._fields, self._rest, self._key = fields, rest, key

    def element(self) -> Type:
        return join([*self._fields.values(), *filter(None, [self._rest])])

    def key(self) -> Type:
        return self._key

    def field(self, name: str) -> Type | None:
        return self._fields.get(name, self._rest)

    def field_names(self) -> Collection[str]:
        return self._fields.keys()


class WrittenMap(MapType):
    """A map literal all of whose keys are literals, so that it has no other field."""

    def exact(self) -> Type:
        return MapType(self._fields, None, self._key)


class Opaque(Type):
    """The output of a step with no `outputSchema`. It can be passed on, but not looked into."""

    def __init__(self, step: str) -> None:
        super().__init__("dyn")
        self.step = step


class Either(Type):
    """One of several lists, maps, optionals or enums."""

    def __init__(self, alternatives: list[Type]) -> None:
        super().__init__(alternatives[0].kind)
        self.alternatives = alternatives
        self._fields: dict[str, Type | None] = {}

    def element(self) -> Type:
        return self._join_parts({each: each.element() for each in self.alternatives})

    def key(self) -> Type:
        return join(each.key() for each in self.alternatives)

    def field(self, name: str) -> Type | None:
        if name not in self._fields:
            fields = {each: field for each in self.alternatives if (field := each.field(name))}
            self._fields[name] = self._join_parts(fields) if fields else None
        return self._fields[name]

    def field_names(self) -> Collection[str]:
        return dict.fromkeys(name for each in self.alternatives for name in each.field_names())

    def at(self, position: int) -> Type | None:
        found = [element for each in self.alternatives if (element := each.at(position))]
        return join(found) if found else None

    def exact(self) -> Type:
        return self._exact

    def allows(self, value: Value) -> bool:
        return any(each.allows(value) for each in self.alternatives)

    def allowed_values(self) -> Iterable[Value]:
        return (value for each in self.alternatives for value in each.allowed_values())

    @staticmethod
    def _join_parts(parts: Mapping[Type, Type]) -> Type:
        """Join a part of each alternative. A schema's `number` stays a double beside a default such as `[0]`."""
        declared = {part.kind for owner, part in parts.items() if owner.is_declared}
        if declared == {"double"} and {part.kind for part in parts.values()} == {"double", "int"}:
            return BY_KIND["double"]
        return join(parts.values())

    @cached_property
    def _exact(self) -> Type:
        exact = [each.exact() for each in self.alternatives]
        return self if exact == self.alternatives else join(exact)


class _AsJson(Type):
    """A list or a map as it is stored. Its parts are converted only when they are read, as they may be many."""

    def __init__(self, computed: Type) -> None:
        super().__init__(computed.kind)
        self._computed = computed

    def element(self) -> Type:
        return as_json(self._computed.element())

    def key(self) -> Type:
        return STRING

    def field(self, name: str) -> Type | None:
        found = self._computed.field(name)
        return found and as_json(found)

    def field_names(self) -> Collection[str]:
        return self._computed.field_names()


DYN = Type("dyn")
BY_KIND = {kind: Type(kind) for kind in KINDS.values()} | {"dyn": DYN}
NULL, BOOL, STRING = BY_KIND["null_type"], BY_KIND["bool"], BY_KIND["string"]
EMPTY_LIST, EMPTY_MAP, EMPTY_OPTIONAL = Type("list"), Type("map"), Type("optional_type")
_STORED_AS = {"uint": BY_KIND["int"], **dict.fromkeys(("bytes", "timestamp", "duration", "type"), STRING)}


def as_json(computed: Type) -> Type:
    """Return the type that an expression's result has once it is stored, as a later step reads it."""
    while computed.kind == "optional_type":
        computed = computed.element()
    if isinstance(computed, Either):
        return join(map(as_json, computed.alternatives))
    if isinstance(computed, ListType | MapType):
        return _AsJson(computed.exact())
    return _STORED_AS.get(computed.kind, computed)


def join(types: Iterable[Type]) -> Type:
    """Return the type of a value that is any one of these. A fallback of `null`, `[]` or `{}` leaves the rest typed."""
    flat = dict.fromkeys(one for each in types for one in (each.alternatives if isinstance(each, Either) else [each]))
    kinds = {each.kind for each in flat} - {NULL.kind}
    if len(kinds) != 1:
        return DYN
    telling = [each for each in flat if each not in (NULL, EMPTY_LIST, EMPTY_MAP, EMPTY_OPTIONAL)]
    if len(telling) == 1:
        return telling[0]
    kind = kinds.pop()
    has_detail = kind in ("list", "map", "optional_type") or all(isinstance(each, Enumeration) for each in telling)
    return Either(telling) if has_detail and 1 < len(telling) <= MAX_ALTERNATIVES else BY_KIND[kind]


def comparable(left: Type, right: Type, depth: int = 2) -> bool:
    """Tell whether values of these types could be equal."""
    kinds = {left.kind, right.kind}
    if kinds in ({"list"}, {"optional_type"}) and depth:
        return comparable(left.element(), right.element(), depth - 1)
    return len(kinds) == 1 or kinds <= NUMBERS or not kinds.isdisjoint({DYN.kind, NULL.kind})
