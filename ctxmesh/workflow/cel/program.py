"""This module compiles a checked syntax tree into nested closures. They hold no state, so any thread can call them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

from ctxmesh.jsontext import Json
from ctxmesh.workflow.cel import lists
from ctxmesh.workflow.cel.functions import FUNCTIONS, mismatch, needs_container
from ctxmesh.workflow.cel.limits import ExpressionError, LimitError, Meter, Spender
from ctxmesh.workflow.cel.syntax import (
    OPTIONAL_MACROS,
    Bind,
    Conditional,
    FunctionCall,
    Has,
    IfPresent,
    Index,
    ListLiteral,
    Literal,
    Logic,
    Lookup,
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
    NONE,
    NUMBERS,
    TYPE_NAMES,
    Optional,
    Value,
    WholeDouble,
    as_key,
    equal,
    keys_of,
    kind_of,
    shown,
    some,
    to_json,
    unwrapped,
    whole,
)

_UNITS_FOR_AN_ERROR = 20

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
        self.locals: dict[Macro | Bind, Value] = {}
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
    return lambda scope: to_json(code(_Frame(scope)), scope.meter.only_cheap)


@dataclass(frozen=True)
class _Compiler:
    types: Mapping[Node, Type]
    names: Mapping[str, Code]

    def code(self, node: Node) -> Code:
        code = self._untyped(node)
        is_read = isinstance(node, Name | Select | Index | Lookup) or (
            isinstance(node, FunctionCall) and "." in node.function
        )
        return _as_declared(code, self.types.get(node, DYN)) if is_read else code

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
            case Lookup(Name(variable), key) if self._is_steps(variable):
                which = self.code(key)
                return lambda frame: some(frame.step(step)) if frame.has_run(step := which(frame)) else NONE
            case Lookup(operand, key):
                owner, position = self.code(operand), self.code(key)
                return lambda frame: _look_up(owner(frame), position(frame))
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
            case IfPresent(optional):
                held = self.code(optional)
                return lambda frame: unwrapped(held(frame))
            case ListLiteral(elements):
                entries = [self._entry(each) for each in elements]
                return lambda frame: [value for entry in entries for value in entry(frame)]
            case MapLiteral(keys, values):
                return _map_literal([(self.code(k), self._entry(v)) for k, v in zip(keys, values, strict=True)])
            case Macro():
                return self._macro(node)
            case Bind():
                return self._bind(node)

    def _entry(self, node: Node) -> Code:
        """Return code for the values that an entry adds to a list or a map literal: one, or perhaps none."""
        code = self.code(node)
        return code if isinstance(node, IfPresent) else lambda frame: (code(frame),)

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
        names: dict[str, Code] = {node.variables[0]: lambda frame: frame.locals[node]}
        if len(node.variables) == 2:
            key, value = node.variables
            names = {key: lambda frame: frame.locals[node][0], value: lambda frame: frame.locals[node][1]}
        inner = _Compiler(self.types, {**self.names, **names})
        over, condition, result = self.code(node.over), inner.code(node.condition), inner.code(node.result)
        # Outside a macro each node runs at most once, so this is the only place where nodes need counting.
        units_each = sum(map(len, levels(node.condition, node.result)))

        def run(frame: _Frame) -> Value:
            def test(member: Value) -> Value:
                frame.spend(units_each)
                frame.locals[node] = member
                return condition(frame)

            members = _members(node, over(frame), frame)
            if node.name in ("all", "exists"):
                return _decide(node.name == "exists", members, test, frame)
            if node.name == "transformMap":
                return {as_key(member[0]): result(frame) for member in members if _truth(test(member))}
            return _gathered(node.name, members, [result(frame) for each in members if _truth(test(each))], frame)

        return run

    def _bind(self, node: Bind) -> Code:
        """The value is computed first, but its error counts only where it is read."""

        def read(frame: _Frame) -> Value:
            if type(bound := frame.locals[node]) is ExpressionError:
                raise ExpressionError(*bound.args)
            return bound

        value = self.code(node.value)
        body = _Compiler(self.types, {**self.names, node.variable: read}).code(node.body)

        def run(frame: _Frame) -> Value:
            try:
                frame.locals[node] = value(frame)
            except LimitError:
                raise
            except ExpressionError as error:
                frame.spend(_UNITS_FOR_AN_ERROR)
                frame.locals[node] = error
            return body(frame)

        return run


def _as_declared(code: Code, declared: Type) -> Code:
    """Wrap code so that its numbers have the declared type.

    JSON has one number type, so the schema says whether `2` is a double, and whether `2.0` is an int.
    """
    is_optional = declared.kind == "optional_type"
    converters = {"double": _as_double, "int": _as_int, "duration": _as_duration}
    convert = converters.get((declared.element() if is_optional else declared).kind)
    if convert is None:
        return code
    if is_optional:
        return lambda frame: Optional(tuple(map(convert, it.values))) if type(it := code(frame)) is Optional else it
    return lambda frame: convert(code(frame))


def _as_double(value: Value) -> Value:
    return WholeDouble(value) if type(value) is int else value


def _as_int(value: Value) -> Value:
    return int(value) if type(value) is float and value.is_integer() else value


def _as_duration(value: Value) -> Value:
    return timedelta() if type(value) is int and value == 0 else value  # the sum of an empty list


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
            if type(owner) is Optional:
                return _look_up(owner, name)
            raise ExpressionError(f"a value of type {kind_of(owner)} has no field {shown(name)}")
        if name not in owner:
            raise ExpressionError(f"no such key: {shown(name)}; test for it with has()")
        return owner[name]

    return select


def _has_field(owner: Value, name: str) -> bool:
    if type(owner) is Optional:
        return _look_up(owner, name) is not NONE
    if owner is not None and type(owner) is not dict:
        raise ExpressionError(f"a value of type {kind_of(owner)} has no field {shown(name)}")
    return owner is not None and name in owner


def _index(owner: Value, key: Value) -> Value:
    if type(owner) is list and kind_of(key) in NUMBERS:
        if not 0 <= whole(key) < len(owner):
            raise ExpressionError(f"index {shown(key)} is outside a list of {len(owner)}")
        return owner[int(key)]
    if type(owner) is Optional:
        return _look_up(owner, key)
    if type(owner) is not dict:
        raise ExpressionError(f"{kind_of(owner)} cannot be indexed by {kind_of(key)}")
    if as_key(key) not in owner:
        raise ExpressionError(f"no such key: {shown(key)}")
    return owner[as_key(key)]


def _look_up(owner: Value, key: Value) -> Optional:
    """Return what `owner[?key]` gives. Null has nothing under any key, as for `has()`, nor has an empty optional."""
    if type(owner) is Optional:
        owner = owner.values[0] if owner.values else None
    if type(owner) is list and kind_of(key) in NUMBERS:
        return some(owner[int(key)]) if 0 <= whole(key) < len(owner) else NONE
    if owner is None or (type(owner) is dict and as_key(key) not in owner):
        return NONE
    if type(owner) is not dict:
        raise ExpressionError(f"{kind_of(owner)} cannot be indexed by {kind_of(key)}")
    return some(owner[as_key(key)])


def _map_literal(entries: list[tuple[Code, Code]]) -> Code:
    def build(frame: _Frame) -> Value:
        evaluated = [(as_key(key(frame)), values(frame)) for key, values in entries]
        return _map_of([(key, value) for key, values in evaluated for value in values])

    return build


def _map_of(entries: list[tuple[Value, Value]]) -> dict[Value, Value]:
    built = dict(entries)
    if len(built) < len(entries):
        raise ExpressionError("a map has the same key twice")
    return built


def _call(function: str, arguments: list[Code]) -> Code:
    match function, arguments:
        case "==" | "!=", [left, right]:
            wanted = function == "=="
            return lambda frame: equal(left(frame), right(frame), frame) is wanted
        case "in", [left, right]:
            return lambda frame: _is_in(left(frame), right(frame), frame)
        case ".orValue", [left, right]:
            return lambda frame: held[0] if (held := unwrapped(left(frame))) else right(frame)
        case ".or", [left, right]:
            return lambda frame: Optional(unwrapped(left(frame)) or unwrapped(right(frame)))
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
            return overload.run(frame, *values) if overload.takes_meter else overload.run(*values)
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


def _members(macro: Macro, container: Value, meter: Spender) -> Iterable[Value]:
    """Return what a macro goes through. If it has two variables, these are pairs."""
    if macro.name in OPTIONAL_MACROS:
        return unwrapped(container)
    if type(container) is list:
        return container if len(macro.variables) == 1 else enumerate(container)
    if type(container) is not dict or macro.name == "sortBy":
        raise ExpressionError(needs_container(macro.name, kind_of(container)))
    meter.spend(len(container) // 4)
    keys = keys_of(container)
    return keys if len(macro.variables) == 1 else zip(keys, container.values(), strict=True)


def _gathered(macro: str, members: Iterable[Value], results: list[Value], meter: Spender) -> Value:
    """Return a macro's value, from the results of the members that met its condition."""
    match macro:
        case "exists_one" | "existsOne":
            return len(results) == 1
        case "sortBy":
            return lists.sort_by(meter, list(members), results)
        case "optMap":
            return Optional(tuple(results))
        case "optFlatMap":
            return Optional(tuple(lists.present(results)))
        case "transformMapEntry":
            if others := set(map(kind_of, results)) - {"map"}:
                raise ExpressionError(f"the result of transformMapEntry() must be a map, not {min(others)}")
            meter.spend(sum(map(len, results)))
            return _map_of([entry for each in results for entry in each.items()])
    return results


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
            meter.spend(_UNITS_FOR_AN_ERROR)
            first_error = first_error or error
    if first_error:
        raise first_error
    return not decisive
