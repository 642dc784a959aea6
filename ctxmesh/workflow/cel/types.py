"""These types say what is known of a value before a run. Any value may also be null, and what is not known is `dyn`."""

from collections.abc import Collection, Iterable, Mapping

from ctxmesh.workflow.cel.values import KINDS, NUMBERS

MAX_ALTERNATIVES = 64


class Type:
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def element(self) -> "Type":
        """Return the type of a list's element, or of a map's value under a key that is not known."""
        return DYN

    def key(self) -> "Type":
        return DYN

    def field(self, name: str) -> "Type | None":
        """Return a field's type, or None if a schema rules the field out."""
        return DYN

    def field_names(self) -> Collection[str]:
        return ()

    def name(self, depth: int = 2) -> str:
        return f"list({self.element().name(depth - 1)})" if self.kind == "list" and depth else self.kind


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


class Opaque(Type):
    """The output of a step with no `outputSchema`. It can be passed on, but not looked into."""

    def __init__(self, step: str) -> None:
        super().__init__("dyn")
        self.step = step


class Either(Type):
    """One of several lists, or one of several maps."""

    def __init__(self, alternatives: list[Type]) -> None:
        super().__init__(alternatives[0].kind)
        self.alternatives = alternatives
        self._fields: dict[str, Type | None] = {}

    def element(self) -> Type:
        return join(each.element() for each in self.alternatives)

    def key(self) -> Type:
        return join(each.key() for each in self.alternatives)

    def field(self, name: str) -> Type | None:
        if name not in self._fields:
            fields = [field for each in self.alternatives if (field := each.field(name))]
            self._fields[name] = join(fields) if fields else None
        return self._fields[name]

    def field_names(self) -> Collection[str]:
        return [name for each in self.alternatives for name in each.field_names()]


DYN = Type("dyn")
BY_KIND = {kind: Type(kind) for kind in KINDS.values()} | {"dyn": DYN}
NULL, BOOL, STRING = BY_KIND["null_type"], BY_KIND["bool"], BY_KIND["string"]
EMPTY_LIST, EMPTY_MAP = Type("list"), Type("map")


def join(types: Iterable[Type]) -> Type:
    """Return the type of a value that is any one of these. A fallback of `null`, `[]` or `{}` leaves the rest typed."""
    flat = dict.fromkeys(one for each in types for one in (each.alternatives if isinstance(each, Either) else [each]))
    kinds = {each.kind for each in flat} - {NULL.kind}
    if len(kinds) != 1:
        return DYN
    telling = [each for each in flat if each not in (NULL, EMPTY_LIST, EMPTY_MAP)]
    if len(telling) == 1:
        return telling[0]
    kind = kinds.pop()
    return Either(telling) if kind in ("list", "map") and 1 < len(telling) <= MAX_ALTERNATIVES else BY_KIND[kind]


def comparable(left: Type, right: Type, depth: int = 2) -> bool:
    """Tell whether values of these types could be equal."""
    kinds = {left.kind, right.kind}
    if kinds == {"list"} and depth:
        return comparable(left.element(), right.element(), depth - 1)
    return len(kinds) == 1 or kinds <= NUMBERS or not kinds.isdisjoint({DYN.kind, NULL.kind})
