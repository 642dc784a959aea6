"""This module compiles a checked syntax tree into nested closures. They hold no state, so any thread can call them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ctxmesh.jsontext import Json
from ctxmesh.workflow.cel.functions import FUNCTIONS, mismatch
from ctxmesh.workflow.cel.limits import ExpressionError, LimitError, Meter, Spender
from ctxmesh.workflow.cel.syntax import (
    Conditional,
    FunctionCall,
    Has,
    Index,
    ListLiteral,
    Literal,
    Logic,
    Macro,
    MapLiteral,
    Name,
    Node,
    Select,
    field_path,
    levels,
)
from ctxmesh.workflow.cel.types import DYN, Type
from ctxmesh.workflow.cel.values import (
    KINDS,
    NUMBERS,
    TYPE_NAMES,
    Value,
    WholeDouble,
    as_key,
    equal,
    keys_of,
    kind_of,
    shown,
    to_json,
    whole,
)

_STEPS_FOR_AN_ERROR = 20

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """The data that an expression can read. Only the callables that it needs are called, and each at most once."""

    input: Callable[[], Json]
    steps: Mapping[str, Callable[[], Json]]
    """The outputs of the steps that have run."""
    items: Mapping[str, Callable[[], Json]] = field(default_factory=dict)
    """The item of each enclosing map, under the map's `as` name."""
    error: Json | None = None
    map_step: str | None = None
    """The innermost map. It gives the item its type where several maps use one `as` name."""
    meter: Meter = field(default_factory=Meter)


class _Frame:
    """The state of one evaluation."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.spend = scope.meter.spend
        self.locals: dict[Macro, Value] = {}
        self._loaded: dict[str | None, Json] = {}

    def input(self) -> Json:
        if None not in self._loaded:
            self._loaded[None] = self.scope.input()
        return self._loaded[None]

    def has_run(self, name: Value) -> bool:
        return type(name) is str and (name in self.scope.steps or name in self.scope.items)

    def step(self, name: Value) -> Json:
        if not self.has_run(name):
            raise ExpressionError(f"step {shown(name)} has not run, or has failed; test for it with has()")
        if name not in self._loaded:
            load = self.scope.items.get(name) or self.scope.steps[name]
            self._loaded[name] = {"output": load()}
        return self._loaded[name]

    def all_steps(self) -> Json:
        self.spend(len(self.scope.steps))
        return {name: self.step(name) for name in self.scope.steps}


Code = Callable[[_Frame], Value]


def compile_tree(tree: Node, types: Mapping[Node, Type], items: Iterable[str]) -> Callable[[Scope], Json]:
    names: dict[str, Code] = {"input": _Frame.input, "steps": _Frame.all_steps, "error": lambda f: f.scope.error}
    names |= {name: _item(name) for name in items}
    path = field_path(tree)
    if path and path[0] in names:
        # A bare path gives a part of the data, which is JSON within the limits already: it is passed on untouched.
        read = _Compiler({}, names).code(tree)
        return lambda scope: read(_Frame(scope))
    code = _Compiler(types, names).code(tree)
    return lambda scope: to_json(code(_Frame(scope)))


@dataclass(frozen=True)
class _Compiler:
    types: Mapping[Node, Type]
    names: Mapping[str, Code]

    def code(self, node: Node) -> Code:
        code = self._untyped(node)
        is_read = isinstance(node, Name | Select | Index) or (
            isinstance(node, FunctionCall) and node.function[0] == "."
        )
        return _as_declared(code, self.types.get(node, DYN).kind) if is_read else code

    def _untyped(self, node: Node) -> Code:
        match node:
            case Literal(value):
                return lambda _: value
            case Name(name):
                return self.names.get(name) or _type_name(name)
            case Select(Name(variable), name) if self._is_steps(variable):
                return lambda frame: frame.step(name)
            case Select(operand, name):
                return _select(self.code(operand), name)
            case Has():
                return self._has(node)
            case Index(Name(variable), key) if self._is_steps(variable):
                which = self.code(key)
                return lambda frame: frame.step(which(frame))
            case Index(operand, key):
                owner, position = self.code(operand), self.code(key)
                return lambda frame: _index(owner(frame), position(frame))
            case FunctionCall("in", [key, Name(variable)]) if self._is_steps(variable):
                which = self.code(key)
                return lambda frame: frame.has_run(which(frame))
            case FunctionCall(function, arguments):
                return _call(function, [self.code(each) for each in arguments])
            case Logic(operator, operands):
                tests = [self.code(each) for each in operands]
                return lambda frame: _decide(operator == "||", tests, lambda test: test(frame), frame)
            case Conditional():
                condition, then, otherwise = map(self.code, (node.condition, node.then, node.otherwise))
                return lambda frame: then(frame) if _truth(condition(frame)) else otherwise(frame)
            case ListLiteral(elements):
                codes = [self.code(each) for each in elements]
                return lambda frame: [each(frame) for each in codes]
            case MapLiteral(keys, values):
                return _map_literal([(self.code(k), self.code(v)) for k, v in zip(keys, values, strict=True)])
            case Macro():
                return self._macro(node)

    def _is_steps(self, name: str) -> bool:
        return self.names.get(name) is _Frame.all_steps

    def _has(self, node: Has) -> Code:
        owner, name = self.code(node.operand), node.field
        match field_path(node):
            case [variable, step] | [variable, step, "output"] if self._is_steps(variable):
                return lambda frame: frame.has_run(step)
            case [variable, step, *_] if self._is_steps(variable):
                return lambda frame: frame.has_run(step) and _has_field(owner(frame), name)
        return lambda frame: _has_field(owner(frame), name)

    def _macro(self, node: Macro) -> Code:
        inner = _Compiler(self.types, {**self.names, node.variable: lambda frame: frame.locals[node]})
        over, condition, result = self.code(node.over), inner.code(node.condition), inner.code(node.result)
        # Outside a macro each node runs at most once, so this is the only place where nodes need counting.
        steps_each = sum(map(len, levels(node.condition, node.result)))

        def run(frame: _Frame) -> Value:
            def test(member: Value) -> Value:
                frame.spend(steps_each)
                frame.locals[node] = member
                return condition(frame)

            members = _members(node.name, over(frame), frame)
            if node.name in ("all", "exists"):
                return _decide(node.name == "exists", members, test, frame)
            results = [result(frame) for member in members if _truth(test(member))]
            return len(results) == 1 if node.name == "exists_one" else results

        return run


def _as_declared(code: Code, kind: str) -> Code:
    """Wrap code so that its numbers have the declared type.

    JSON has one number type, so the schema says whether `2` is a double, and whether `2.0` is an int.
    """
    if kind == "double":
        return lambda frame: WholeDouble(value) if type(value := code(frame)) is int else value
    if kind == "int":
        return lambda frame: int(value) if type(value := code(frame)) is float and value.is_integer() else value
    return code


def _item(name: str) -> Code:
    return lambda frame: frame.step(name)["output"]


def _type_name(name: str) -> Code:
    if name not in TYPE_NAMES:
        return _failing(f"unknown variable {shown(name)}")
    return lambda _: TYPE_NAMES[name]


def _failing(message: str) -> Code:
    def fail(_: _Frame) -> Value:
        raise ExpressionError(message)

    return fail


def _select(operand: Code, name: str) -> Code:
    def select(frame: _Frame) -> Value:
        owner = operand(frame)
        if type(owner) is not dict:
            raise ExpressionError(f"a value of type {kind_of(owner)} has no field {shown(name)}")
        if name not in owner:
            raise ExpressionError(f"no such key: {shown(name)}; test for it with has()")
        return owner[name]

    return select


def _has_field(owner: Value, name: str) -> bool:
    if owner is not None and type(owner) is not dict:
        raise ExpressionError(f"a value of type {kind_of(owner)} has no field {shown(name)}")
    return owner is not None and name in owner


def _index(owner: Value, key: Value) -> Value:
    if type(owner) is list and kind_of(key) in NUMBERS:
        if not 0 <= whole(key) < len(owner):
            raise ExpressionError(f"index {shown(key)} is outside a list of {len(owner)}")
        return owner[int(key)]
    if type(owner) is not dict:
        raise ExpressionError(f"{kind_of(owner)} cannot be indexed by {kind_of(key)}")
    if as_key(key) not in owner:
        raise ExpressionError(f"no such key: {shown(key)}")
    return owner[as_key(key)]


def _map_literal(entries: list[tuple[Code, Code]]) -> Code:
    def build(frame: _Frame) -> Value:
        built = {as_key(key(frame)): value(frame) for key, value in entries}
        if len(built) < len(entries):
            raise ExpressionError("a map has the same key twice")
        return built

    return build


def _call(function: str, arguments: list[Code]) -> Code:
    match function, arguments:
        case "==" | "!=", [left, right]:
            wanted = function == "=="
            return lambda frame: equal(left(frame), right(frame), frame) is wanted
        case "in", [left, right]:
            return lambda frame: _is_in(left(frame), right(frame), frame)
    overloads = FUNCTIONS.get(function, {})

    def call(frame: _Frame) -> Value:
        values = [argument(frame) for argument in arguments]
        kinds = tuple([KINDS[type(value)] for value in values])
        overload = overloads.get(kinds)
        if overload is None:
            raise ExpressionError(mismatch(function, kinds))
        try:
            if overload.cost:
                frame.spend(overload.cost(*values))
            return overload.run(*values)
        except (ValueError, OverflowError) as error:
            raise ExpressionError(f"'{function.removeprefix('.')}' failed: {str(error)[:120]}") from None

    return call


def _is_in(value: Value, container: Value, meter: Spender) -> bool:
    if type(container) is dict:
        return value is not None and as_key(value) in container
    if type(container) is not list:
        raise ExpressionError(mismatch("in", [kind_of(value), kind_of(container)]))
    if type(value) is str:  # the one type for which Python's equality is CEL's
        meter.spend(len(container) * (1 + len(value) // 256) // 16)
        return value in container
    meter.spend(len(container))
    return any(equal(value, each, meter) for each in container)


def _members(macro: str, container: Value, meter: Spender) -> list[Value]:
    if type(container) is list:
        return container
    if type(container) is not dict:
        raise ExpressionError(f"{macro}() needs a list or a map, not {kind_of(container)}")
    meter.spend(len(container) // 4)
    return keys_of(container)


def _truth(value: Value) -> bool:
    if type(value) is not bool:
        raise ExpressionError(f"a condition must be a bool, not {kind_of(value)}")
    return value


def _decide(decisive: bool, cases: Iterable[T], test: Callable[[T], Value], meter: Spender) -> bool:
    """Evaluate `||` or `exists` if `decisive` is true, and otherwise `&&` or `all`.

    A decisive case outweighs errors in the others.
    """
    first_error = None
    for case in cases:
        try:
            if _truth(test(case)) is decisive:
                return decisive
        except LimitError:
            raise
        except ExpressionError as error:
            meter.spend(_STEPS_FOR_AN_ERROR)
            first_error = first_error or error
    if first_error:
        raise first_error
    return not decisive
