"""These are the nodes of an expression's syntax tree. They compare by identity, so they can be a dictionary's keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxmesh.workflow.cel.values import Value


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
class ListLiteral:
    elements: list["Node"]


@dataclass(eq=False, slots=True)
class MapLiteral:
    keys: list["Node"]
    values: list["Node"]


@dataclass(eq=False, slots=True)
class Macro:
    """A call of `all`, `exists`, `exists_one` or `map`.

    A `filter` is a `map` with a condition, of the variable itself.
    """

    name: str
    over: "Node"
    variable: str
    condition: "Node"
    result: "Node"


Node = Literal | Name | Select | Has | Index | FunctionCall | Logic | Conditional | ListLiteral | MapLiteral | Macro


def children(node: Node) -> Sequence[Node]:
    match node:
        case Select(operand) | Has(operand):
            return (operand,)
        case Index(operand, key):
            return operand, key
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
