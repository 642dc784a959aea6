"""This module finds what is doubtful in an expression that has no fault, by checking it again with exact types."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from ctxmesh.workflow.cel import clock
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.syntax import (
    Conditional,
    FunctionCall,
    Index,
    ListLiteral,
    Literal,
    Logic,
    Name,
    Node,
    Select,
    field_path,
)
from ctxmesh.workflow.cel.typecheck import Checker, Variables, written
from ctxmesh.workflow.cel.types import BOOL, Either, Type, join
from ctxmesh.workflow.cel.values import Value, shown


def doubts(tree: Node, variables: Variables) -> list[str]:
    checker = _ExactChecker(variables)
    checker.type_of(tree)
    return checker.findings.faults


class _ExactChecker(Checker):
    def __init__(self, variables: Variables) -> None:
        super().__init__(variables)
        self._narrowed: dict[tuple[object, ...], Type] = {}
        """The members of each union that the conditions around this point have left possible."""

    def _known(self, found: Type) -> Type:
        return found.exact()

    def _infer(self, node: Node) -> Type:
        if self._narrowed and isinstance(node, Name | Select) and (known := self._narrowed.get(self._place(node))):
            return known
        match node:
            case Logic(operator, operands):
                with self._scope():
                    for operand in operands:
                        self._condition(f"each side of '{operator}'", self.type_of(operand))
                        self._assume(operand, operator == "&&")
                return BOOL
            case Conditional(condition, then, otherwise):
                self._condition("the condition before '?'", self.type_of(condition))
                return join([self._type_if(condition, True, then), self._type_if(condition, False, otherwise)])
        found, types = super()._infer(node), self.findings.types
        match node:
            case Index(operand, Literal(int(position))) if types[operand].kind == "list":
                there = types[operand].at(position) if position >= 0 else None
                found = there or self._fault(f"{written(operand)} has no position {position}")
            case FunctionCall("==" | "!=", [Literal(value), other] | [other, Literal(value)]):
                self._check_listed(written(other), types[other], value)
            case FunctionCall("in", [other, ListLiteral(elements)]):
                for element in elements:
                    if isinstance(element, Literal):
                        self._check_listed(written(other), types[other], element.value)
            case FunctionCall("in", [Literal(value), other]) if other in types and types[other].kind == "list":
                self._check_listed(f"an element of {written(other)}", types[other].element().exact(), value)
            case FunctionCall("duration", [Literal(str(text))]):
                try:
                    clock.duration(text)
                except ExpressionError as error:
                    self._fault(str(error))
        return found

    def _check_listed(self, what: str, found: Type, value: Value) -> None:
        if not found.allows(value):
            listed = f" (it is one of {', '.join(map(shown, islice(found.allowed_values(), 10)))})"
            words = (each for each in found.allowed_values() if isinstance(each, str) and isinstance(value, str))
            self._fault(f"{what} is never {shown(value)}", str(value), words, listed)

    def _type_if(self, condition: Node, truth: bool, node: Node) -> Type:
        with self._scope():
            self._assume(condition, truth)
            return self.type_of(node)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self._narrowed = self._narrowed, dict(self._narrowed)
        yield
        self._narrowed = outer

    def _assume(self, condition: Node, truth: bool) -> None:
        """Narrow the unions whose discriminators a condition tests, now that its value is known."""
        match condition:
            case FunctionCall("!", [negated]):
                self._assume(negated, not truth)
            case Logic(operator, operands) if truth == (operator == "&&"):
                for operand in operands:
                    self._assume(operand, truth)
            case FunctionCall(
                "==" | "!=" as operator, [Select(owner, name), Literal(value)] | [Literal(value), Select(owner, name)]
            ) if field_path(owner):
                union = self._narrowed.get(self._place(owner)) or self.findings.types.get(owner)
                if isinstance(union, Either):
                    is_equal = truth == (operator == "==")
                    if members := [each for each in union.alternatives if _may_be(each.field(name), value, is_equal)]:
                        self._narrowed[self._place(owner)] = join(members)

    def _place(self, node: Node) -> tuple[object, ...]:
        """Return a key for a path such as `input.pet`. Within a macro, the same path may mean something else."""
        return id(self._names), *field_path(node)


def _may_be(field: Type | None, value: Value, is_equal: bool) -> bool:
    """Tell whether a field of this type can be equal to a value or, if not `is_equal`, can differ from it."""
    if field is None:
        return False
    return field.exact().allows(value) if is_equal else list(islice(field.exact().allowed_values(), 2)) != [value]
