"""This module finds an expression's type, its faults, and which steps it reads.

After a fault it carries on with `dyn`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ctxmesh.workflow.cel.functions import FUNCTIONS, ORDERINGS, candidates, mismatch
from ctxmesh.workflow.cel.parser import MACROS
from ctxmesh.workflow.cel.spelling import suggestion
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
)
from ctxmesh.workflow.cel.types import (
    BOOL,
    BY_KIND,
    DYN,
    EMPTY_LIST,
    EMPTY_MAP,
    NULL,
    STRING,
    ListType,
    MapType,
    Opaque,
    Type,
    comparable,
    join,
)
from ctxmesh.workflow.cel.values import NUMBERS, TYPE_NAMES, kind_of, shown

MAX_FAULTS = 20
ERROR = MapType({"node": STRING, "message": STRING, "type": STRING}, None, STRING)
STEPS = MapType({}, DYN, STRING)


@dataclass(frozen=True)
class Variables:
    input: Type
    outputs: Mapping[str, Type]
    """The output type of every step in the workflow, whether or not it can have run."""
    items: Mapping[str, Type] = field(default_factory=dict)
    """The type of each enclosing map's item, under the map's `as` name."""


@dataclass(frozen=True)
class Read:
    step: str
    unless: frozenset[str]
    """It is the fallback for when these steps have not run: `has(steps.a) ? … : steps.b.output`."""


@dataclass
class Findings:
    type: Type = DYN
    types: dict[Node, Type] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    tested: list[str] = field(default_factory=list)
    """The steps that it asks about, with `has()` or `in`."""
    opened: list[str] = field(default_factory=list)
    """The steps that have no `outputSchema`, and into whose output it looks."""
    reads_error: bool = False


def typecheck(tree: Node, variables: Variables) -> Findings:
    checker = _Checker(variables)
    checker.findings.type = checker.type_of(tree)
    return checker.findings


def _written(node: Node) -> str:
    parts = (f".{part}" if part.isidentifier() else f"[{shown(part)}]" for part in field_path(node))
    return "".join(parts)[1:200] or "the value"


class _Checker:
    def __init__(self, variables: Variables) -> None:
        self.findings = Findings()
        self._variables = variables
        self._names = {"input": variables.input, "steps": STEPS, "error": ERROR, **variables.items}
        self._unless: frozenset[str] = frozenset()
        self._said: set[str] = set()

    def type_of(self, node: Node) -> Type:
        found = self.findings.types[node] = self._infer(node)
        return found

    def _infer(self, node: Node) -> Type:
        match node:
            case Literal(value):
                return BY_KIND[kind_of(value)]
            case Name(name):
                return self._name(name)
            case Select(Name(variable), name) if self._is_steps(variable):
                return self._step(name)
            case Select(operand, name):
                return self._field(operand, self._opened(self.type_of(operand)), name)
            case Has():
                return self._has(node)
            case Index(operand, key):
                return self._index(self._opened(self.type_of(operand)), self._opened(self.type_of(key)))
            case FunctionCall("in", [Literal(str(name)), Name(variable)]) if self._is_steps(variable):
                self.findings.tested.append(name)
                return BOOL
            case FunctionCall(function, arguments):
                return self._call(function, [self.type_of(each) for each in arguments])
            case Logic(operator, operands):
                for operand in operands:
                    self._condition(f"each side of '{operator}'", self.type_of(operand))
                return BOOL
            case Conditional():
                return self._conditional(node)
            case ListLiteral(elements):
                return ListType(join([self.type_of(each) for each in elements])) if elements else EMPTY_LIST
            case MapLiteral():
                return self._map(node)
            case Macro():
                return self._macro(node)

    def _is_steps(self, name: str) -> bool:
        return self._names.get(name) is STEPS

    def _name(self, name: str) -> Type:
        if name in self._names:
            self.findings.reads_error |= self._names[name] is ERROR
            return self._names[name]
        if name in TYPE_NAMES:
            return BY_KIND["type"]
        if name in self._variables.outputs:
            return self._fault(f"unknown variable {name!r} (did you mean 'steps.{name}.output'?)")
        return self._fault(f"unknown variable {shown(name)}", name, self._names, " (text needs quotes inside CEL)")

    def _step(self, name: str) -> Type:
        outputs, items = self._variables.outputs, self._variables.items
        if name in items:
            return MapType({"output": items[name]}, None, STRING)
        if name in outputs:
            self.findings.reads.append(Read(name, self._unless))
            return MapType({"output": outputs[name]}, None, STRING)
        if hyphenated := [step for step in outputs if step.startswith(f"{name}-")]:
            return self._fault(f'there is no step {name!r} (write a name with a hyphen as steps["{hyphenated[0]}"])')
        return self._fault(f"there is no step {shown(name)}", name, outputs)

    def _field(self, operand: Node, owner: Type, name: str) -> Type:
        if owner.kind not in ("map", "dyn"):
            return self._fault(f"{_written(operand)} is of type {owner.name()}, so it has no field {shown(name)}")
        if found := owner.field(name):
            return found
        known = f" (it has {', '.join(map(shown, islice(owner.field_names(), 10))) or 'no fields'})"
        return self._fault(f"{_written(operand)} has no field {shown(name)}", name, owner.field_names(), known)

    def _has(self, node: Has) -> Type:
        path, reads = field_path(node), len(self.findings.reads)
        self.type_of(Select(node.operand, node.field))
        if path and self._is_steps(path[0]):
            self.findings.tested.append(path[1])
            if len(path) <= 3:  # has(steps.a) and has(steps.a.output) only ask whether it has run
                del self.findings.reads[reads:]
        return BOOL

    def _index(self, owner: Type, key: Type) -> Type:
        if owner.kind == "list" and key.kind not in {*NUMBERS, "dyn"}:
            return self._fault(f"a list's index must be an int, not {key.name()}")
        if owner.kind not in ("list", "map", "dyn") or (owner.kind == "map" and not comparable(owner.key(), key)):
            return self._fault(f"{owner.name()} cannot be indexed by {key.name()}")
        return owner.element()

    def _call(self, function: str, arguments: Sequence[Type]) -> Type:
        if function in ("==", "!=", *ORDERINGS) and NULL in arguments:
            return BOOL
        kinds = tuple(self._opened(each).kind for each in arguments)
        if function in ("==", "!="):
            results = [BOOL] if comparable(arguments[0], arguments[1]) else []
        elif function == "in":
            member = self._member(arguments[1])
            results = [BOOL] if member and comparable(arguments[0], member) else []
        elif function in FUNCTIONS:
            results = [overload.result(arguments) for overload in candidates(function, kinds)]
        else:
            return self._unknown_function(function)
        if not results:
            return self._fault(mismatch(function, [each.name() for each in arguments]))
        return join(results)

    def _unknown_function(self, function: str) -> Type:
        name = function.removeprefix(".")
        if name in FUNCTIONS:
            return self._fault(f"{name} is a function: write {name}(x)")
        if f".{name}" in FUNCTIONS or name in MACROS:
            return self._fault(f"{name} is a method: write x.{name}(…)")
        known = [each.removeprefix(".") for each in (*FUNCTIONS, *MACROS, "has")]
        return self._fault(f"unknown function {shown(name)}", name, known)

    def _conditional(self, node: Conditional) -> Type:
        already, outer = len(self.findings.tested), self._unless
        self._condition("the condition before '?'", self.type_of(node.condition))
        self._unless = outer.union(self.findings.tested[already:])
        is_negated = isinstance(node.condition, FunctionCall) and node.condition.function == "!"
        fallback, usual = (node.then, node.otherwise) if is_negated else (node.otherwise, node.then)
        fallback_type = self.type_of(fallback)
        self._unless = outer
        return join([self.type_of(usual), fallback_type])

    def _map(self, node: MapLiteral) -> Type:
        keys, values = [self._opened(self.type_of(each)) for each in node.keys], list(map(self.type_of, node.values))
        for key in keys:
            if key.kind not in {*NUMBERS, "string", "bool", "dyn"}:
                self._fault(f"a map's key cannot be of type {key.name()}")
        fields = {key.value: value for key, value in zip(node.keys, values, strict=True) if isinstance(key, Literal)}
        return MapType(fields, join(values), join(keys)) if keys else EMPTY_MAP

    def _macro(self, node: Macro) -> Type:
        over, outer = self._opened(self.type_of(node.over)), self._names
        member = self._member(over) or self._fault(f"{node.name}() needs a list or a map, not {over.name()}")
        self._names = {**outer, node.variable: member}
        self._condition(f"the condition of {node.name}()", self.type_of(node.condition))
        result = self.type_of(node.result)
        self._names = outer
        return ListType(result) if node.name in ("map", "filter") else BOOL

    @staticmethod
    def _member(container: Type) -> Type | None:
        """Return the type that `in` and the macros find in a container: a list's elements, or a map's keys."""
        if container.kind == "list":
            return container.element()
        return container.key() if container.kind in ("map", "dyn") else None

    def _condition(self, what: str, found: Type) -> None:
        if self._opened(found).kind not in ("bool", "dyn"):
            self._fault(f"{what} must be a bool, not {found.name()}")

    def _opened(self, found: Type) -> Type:
        if isinstance(found, Opaque):
            self.findings.opened.append(found.step)
        return found

    def _fault(self, message: str, word: str = "", choices: Iterable[str] = (), otherwise: str = "") -> Type:
        faults = self.findings.faults
        if len(faults) < MAX_FAULTS and message not in self._said:
            self._said.add(message)
            faults.append(message + (suggestion(word, choices) or otherwise))
        return DYN
