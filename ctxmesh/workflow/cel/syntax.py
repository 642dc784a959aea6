"""These are the nodes of an expression's syntax tree. They compare by identity, so they can be a dictionary's keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxmesh.workflow.cel.values import Value

OPTIONAL_MACROS = ("optMap", "optFlatMap")


@dataclass(eq=False, slots=True)
class Literal:
    value: Value


@dataclass(eq=False, slots=True)
class Name:
    name: str


@dataclass(eq=False, slots=True)
class Select:
    """A field access: `operand.field`, and also `operand["field"]`."""

    operand: "Node"
    field: str


@dataclass(eq=False, slots=True)
class Has:
    operand: "Node"
    field: str


@dataclass(eq=False, slots=True)
class Index:
    operand: "Node"
    key: "Node"


@dataclass(eq=False, slots=True)
class Lookup:
    """An access that gives an optional: `operand.?field`, or `operand[?key]`."""

    operand: "Node"
    key: "Node"


@dataclass(eq=False, slots=True)
class FunctionCall:
    """A call of an operator, a function or a method.

    A method's name starts with a dot, and its receiver comes first.
    """

    function: str
    arguments: list["Node"]


@dataclass(eq=False, slots=True)
class Logic:
    """A run of `&&` or of `||`."""

    operator: str
    operands: list["Node"]


@dataclass(eq=False, slots=True)
class Conditional:
    condition: "Node"
    then: "Node"
    otherwise: "Node"


@dataclass(eq=False, slots=True)
class IfPresent:
    """The value of an entry marked `?` in a list or a map literal, which is left out if the optional is empty."""

    optional: "Node"


@dataclass(eq=False, slots=True)
class ListLiteral:
    elements: list["Node"]


@dataclass(eq=False, slots=True)
class MapLiteral:
    keys: list["Node"]
    values: list["Node"]


@dataclass(eq=False, slots=True)
class Macro:
    """A call that goes through a list, a map or an optional, such as `all`, `map` or `transformMap`.

    Each has a condition and a result, written or not: the result of a `filter` is its variable.
    """

    name: str
    over: "Node"
    variables: tuple[str, ...]
    """One name, for an element or a map's key; or two, for a position or a key and the value there."""
    condition: "Node"
    result: "Node"


@dataclass(eq=False, slots=True)
class Bind:
    """A call of `cel.bind`, which names a value within `body`."""

    variable: str
    value: "Node"
    body: "Node"


_Access = Name | Select | Has | Index | Lookup
_Constructor = Literal | ListLiteral | MapLiteral | IfPresent
Node = _Access | _Constructor | FunctionCall | Logic | Conditional | Macro | Bind


def children(node: Node) -> Sequence[Node]:
    match node:
        case Select(operand) | Has(operand) | IfPresent(operand):
            return (operand,)
        case Index(first, second) | Lookup(first, second) | Bind(_, first, second):
            return first, second
        case FunctionCall(_, nodes) | Logic(_, nodes) | ListLiteral(nodes):
            return nodes
        case Conditional(condition, then, otherwise):
            return condition, then, otherwise
        case MapLiteral(keys, values):
            return keys + values
        case Macro(_, over, _, condition, result):
            return over, condition, result
    return ()


def levels(*roots: Node) -> Iterator[Sequence[Node]]:
    """Yield the nodes, a level at a time. It does not recurse, so it is safe on a tree of any depth."""
    level: Sequence[Node] = roots
    while level:
        yield level
        level = [child for node in level for child in children(node)]


def field_path(node: Node) -> list[str]:
    """Return `["a", "b", "c"]` for `a.b.c` and for `has(a.b.c)`, and `[]` for anything else."""
    fields: list[str] = []
    if isinstance(node, Has):
        node = Select(node.operand, node.field)
    while isinstance(node, Select):
        fields.append(node.field)
        node = node.operand
    return [node.name, *reversed(fields)] if isinstance(node, Name) else []
