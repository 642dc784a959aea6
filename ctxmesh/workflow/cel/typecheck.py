"""This module finds an expression's type, its faults, and which steps it reads.

After a fault it carries on with `dyn`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ctxmesh.failures import FailureType
from ctxmesh.spelling import suggestion
from ctxmesh.workflow.cel.formatting import check_template
from ctxmesh.workflow.cel.functions import (
    FUNCTIONS,
    NAMESPACES,
    ORDERINGS,
    candidates,
    is_ordered,
    mismatch,
    needs_container,
)
from ctxmesh.workflow.cel.limits import ExpressionError
from ctxmesh.workflow.cel.parser import MACROS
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
)
from ctxmesh.workflow.cel.types import (
    BOOL,
    BY_KIND,
    DYN,
    EMPTY_LIST,
    EMPTY_MAP,
    NULL,
    STRING,
    Enumeration,
    ListType,
    MapType,
    Opaque,
    OptionalType,
    Type,
    WrittenMap,
    comparable,
    join,
)
from ctxmesh.workflow.cel.values import NUMBERS, TYPE_NAMES, kind_of, shown

MAX_FAULTS = 20
_FAILURE_TYPE = Enumeration("string", [each.value for each in FailureType])
ERROR = MapType({"node": STRING, "message": STRING, "type": _FAILURE_TYPE}, None, STRING)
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
    """The steps that it asks about, with `has()`, `in` or `.?`."""
    opened: list[str] = field(default_factory=list)
    """The steps that have no `outputSchema`, and into whose output it looks."""
    reads_error: bool = False


def typecheck(tree: Node, variables: Variables) -> Findings:
    checker = Checker(variables)
    checker.findings.type = checker.type_of(tree)
    return checker.findings


def written(node: Node) -> str:
    parts = (f".{part}" if part.isidentifier() else f"[{shown(part)}]" for part in field_path(node))
    return "".join(parts)[1:200] or "the value"


class Checker:
    def __init__(self, variables: Variables) -> None:
        self.findings = Findings()
        self._variables = variables
        self._names = {"input": variables.input, "steps": STEPS, "error": ERROR, **variables.items}
        self._unless: frozenset[str] = frozenset()
        self._said: set[str] = set()

    def type_of(self, node: Node) -> Type:
        found = self.findings.types[node] = self._known(self._infer(node))
        return found

    def _infer(self, node: Node) -> Type:
        match node:
            case Literal(value):
                return BY_KIND[kind_of(value)]
            case Name(name):
                return self._name(name)
            case Select(Name(variable), name) if self._is_steps(variable):
                return self._step(name)
            case Lookup(Name(variable), Literal(str(name))) if self._is_steps(variable):
                self.findings.tested.append(name)
                return OptionalType(self._step(name))
            case Select(operand, name) | Lookup(operand, Literal(str(name))):
                return self._access(node, operand, lambda owner: self._field(operand, owner, name))
            case Index(operand, key) | Lookup(operand, key):
                return self._access(node, operand, lambda owner: self._index(owner, self._opened(self.type_of(key))))
            case Has():
                return self._has(node)
            case FunctionCall("in", [Literal(str(name)), Name(variable)]) if self._is_steps(variable):
                self.findings.tested.append(name)
                return BOOL
            case FunctionCall(function, [Name(name), *arguments]) if function[0] == "." and self._is_namespace(name):
                return self._call(name + function, [self.type_of(each) for each in arguments])
            case FunctionCall(".or" | ".orValue" as function, [optional, fallback]):
                already = len(self.findings.tested)
                return self._call(function, [self.type_of(optional), self._fallback(fallback, already)])
            case FunctionCall(".format", [Literal(str(template)), values]):
                return self._format(template, values)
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
            case IfPresent(optional):
                return self._held("an entry marked '?'", self.type_of(optional))
            case Macro():
                return self._macro(node)
            case Bind(variable, value, body):
                outer, self._names = self._names, {**self._names, variable: self.type_of(value)}
                result, self._names = self.type_of(body), outer
                return result

    def _is_namespace(self, name: str) -> bool:
        return name in NAMESPACES and name not in self._names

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

    def _access(self, node: Node, operand: Node, part_of: Callable[[Type], Type]) -> Type:
        """Return the type of a field or an index. It is optional after `?`, and so is every access that follows."""
        owner = self.type_of(operand)
        if owner.kind == "optional_type":
            return OptionalType(part_of(self._opened(self._known(owner.element()))))
        found = part_of(self._opened(owner))
        return OptionalType(found) if isinstance(node, Lookup) else found

    def _known(self, found: Type) -> Type:
        """Return as much of a type as this checker goes by."""
        return found

    def _held(self, what: str, found: Type) -> Type:
        if self._opened(found).kind not in ("optional_type", "dyn"):
            return self._fault(f"{what} must be an optional, such as a.?b, not {found.name()}")
        return found.element()

    def _field(self, operand: Node, owner: Type, name: str) -> Type:
        if owner.kind not in ("map", "dyn"):
            return self._fault(f"{written(operand)} is of type {owner.name()}, so it has no field {shown(name)}")
        if found := owner.field(name):
            return found
        known = f" (it has {', '.join(map(shown, islice(owner.field_names(), 10))) or 'no fields'})"
        return self._fault(f"{written(operand)} has no field {shown(name)}", name, owner.field_names(), known)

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
            results = [found for overload in candidates(function, kinds) if (found := overload.result(arguments))]
        else:
            return self._unknown_function(function)
        if not results:
            hint = " (take an optional's value with orValue())" if "optional_type" in kinds else ""
            return self._fault(mismatch(function, [each.name() for each in arguments]) + hint)
        return join(results)

    def _format(self, template: str, values: Node) -> Type:
        result = self._call(".format", [STRING, self.type_of(values)])
        kinds = None
        if isinstance(values, ListLiteral) and not any(isinstance(each, IfPresent) for each in values.elements):
            kinds = [self._opened(self.findings.types[each]).kind for each in values.elements]
        try:
            check_template(template, kinds)
        except ExpressionError as error:
            self._fault(str(error))
        return result

    def _unknown_function(self, function: str) -> Type:
        name = function.removeprefix(".")
        if name in FUNCTIONS:
            return self._fault(f"{name} is a function: write {name}(x)")
        if f".{name}" in FUNCTIONS or name in MACROS:
            return self._fault(f"{name} is a method: write x.{name}(…)")
        known = [each.removeprefix(".") for each in (*FUNCTIONS, *MACROS, "has", "cel.bind")]
        return self._fault(f"unknown function {shown(name)}", name, known)

    def _conditional(self, node: Conditional) -> Type:
        already = len(self.findings.tested)
        self._condition("the condition before '?'", self.type_of(node.condition))
        is_negated = isinstance(node.condition, FunctionCall) and node.condition.function == "!"
        fallback, usual = (node.then, node.otherwise) if is_negated else (node.otherwise, node.then)
        fallback_type = self._fallback(fallback, already)
        return join([self.type_of(usual), fallback_type])

    def _fallback(self, node: Node, already: int) -> Type:
        """Check what stands in for the steps that have been tested, leaving out the first `already` of them."""
        outer, self._unless = self._unless, self._unless.union(self.findings.tested[already:])
        found, self._unless = self.type_of(node), outer
        return found

    def _map(self, node: MapLiteral) -> Type:
        keys, values = [self._opened(self.type_of(each)) for each in node.keys], list(map(self.type_of, node.values))
        for key in keys:
            if key.kind not in {*NUMBERS, "string", "bool", "dyn"}:
                self._fault(f"a map's key cannot be of type {key.name()}")
        fields = {key.value: value for key, value in zip(node.keys, values, strict=True) if isinstance(key, Literal)}
        if not keys:
            return EMPTY_MAP
        return (WrittenMap if len(fields) == len(keys) else MapType)(fields, join(values), join(keys))

    def _macro(self, node: Macro) -> Type:
        over, outer = self._opened(self.type_of(node.over)), self._names
        members = self._members(node, over)
        self._names = outer | dict(zip(node.variables, members, strict=True))
        self._condition(f"the condition of {node.name}()", self.type_of(node.condition))
        result = self.type_of(node.result)
        self._names = outer
        match node.name:
            case "map" | "filter" | "transformList":
                return ListType(result)
            case "transformMap":
                return MapType({}, result, members[0])
            case "transformMapEntry" if self._opened(result).kind not in ("map", "dyn"):
                return self._fault(f"the result of transformMapEntry() must be a map, not {result.name()}")
            case "transformMapEntry":
                return MapType({}, result.element(), result.key())
            case "sortBy" if not is_ordered(self._opened(result)):
                return self._fault(f"sortBy() cannot order by {result.name()}")
            case "sortBy":
                return ListType(members[0])
            case "optMap":
                return OptionalType(result)
            case "optFlatMap":
                return OptionalType(self._held("the result of optFlatMap()", result))
        return BOOL

    def _members(self, node: Macro, over: Type) -> list[Type]:
        """Return the types of a macro's variables."""
        if node.name in OPTIONAL_MACROS:
            return [self._held(f"what {node.name}() is called on", over)]
        member = self._member(over)
        if member is None or (node.name == "sortBy" and over.kind == "map"):
            return [self._fault(needs_container(node.name, over.name()))] * len(node.variables)
        if len(node.variables) == 1:
            return [member]
        return [BY_KIND["int"] if over.kind == "list" else over.key(), over.element()]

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
