"""This module parses an expression into its syntax tree, with cel-python's grammar."""

import math
import re
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from ctxmesh.workflow.cel.functions import FUNCTIONS, candidates
from ctxmesh.workflow.cel.limits import MAX_DEPTH, ExpressionError, LimitError
from ctxmesh.workflow.cel.syntax import (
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
    levels,
)
from ctxmesh.workflow.cel.values import checked_int, checked_uint


@dataclass(frozen=True)
class _MacroForm:
    example: str
    variable_counts: tuple[int, ...] = (1,)
    has_result: bool = True
    """Whether its last argument is a result. Otherwise it is a condition."""
    may_filter: bool = False
    """Whether a condition may come before the result."""


MACROS = {
    **dict.fromkeys(("all", "exists", "exists_one", "existsOne"), _MacroForm("x, x > 0", (1, 2), has_result=False)),
    "filter": _MacroForm("x, x > 0", has_result=False),
    "map": _MacroForm("x, x + 1", may_filter=True),
    **dict.fromkeys(("sortBy", "optMap"), _MacroForm("x, x.size")),
    "optFlatMap": _MacroForm("x, x.?size"),
    **dict.fromkeys(("transformList", "transformMap"), _MacroForm("k, v, v + 1", (2,), may_filter=True)),
    "transformMapEntry": _MacroForm("k, v, {v: k}", (2,), may_filter=True),
}

# The grammar's own patterns for strings take exponential time on a run of backslashes. It lacks trailing commas,
# optionals and backticks.
_GRAMMAR_FIXES = r"""
%override literal: NUMBER | QUOTED
%override list_lit: "[" [element ("," element)* ","?] "]"
%override map_lit: "{" [entry ("," entry)* ","?] "}"
%override member_dot: member "." (IDENT | BACKTICKED) | member "." "?" (IDENT | BACKTICKED) -> member_optional_dot
%override member_index: member "[" expr "]" | member "[" "?" expr "]" -> member_optional_index
?element: expr | "?" expr -> optional_element
entry: expr ":" expr | "?" expr ":" expr -> optional_entry
BACKTICKED: /`[-a-zA-Z0-9_.\/ ]+`/
NUMBER.2: /-?(0[xX][0-9a-fA-F]+[uU]?|[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+([eE][-+]?[0-9]+|[uU])?)/
QUOTED.2: /[bB]?[rR](\"{3}[\s\S]*?\"{3}|'{3}[\s\S]*?'{3}|"[^"\n\r]*"|'[^'\n\r]*')/
        | /[bB]?(\"{3}([^\\]|\\.)*?\"{3}|'{3}([^\\]|\\.)*?'{3}|"([^"\\\n\r]|\\.)*"|'([^'\\\n\r]|\\.)*')/
"""
_PRECEDENCE_RULES = re.compile(
    r"^(?=(expr|conditionalor|conditionaland|relation|addition|multiplication|unary|member|primary|paren_expr) )", re.M
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_SHORT_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))
_CONSTANTS = {"true": True, "false": False, "null": None}
_HINTS = {
    "=": "compare with '=='",
    "['\"]": "is the string closed?",
    r"(and|or)\b": "write '&&' for and, '||' for or",
    r"\$": "write the expression bare, with no ${…} around it",
    r"\w": "text needs quotes inside CEL",
}


@lru_cache(maxsize=256)
def parse(source: str) -> Node:
    try:
        tree: Any = load_grammar().parse(source)
    except UnexpectedInput as error:
        raise ExpressionError(f"is not valid CEL: {_unexpected(source, error)}") from None
    if sum(1 for _ in levels(tree)) > MAX_DEPTH:
        raise LimitError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    return tree  # type: ignore[no-any-return]


@cache
def load_grammar() -> Lark:
    # A rule marked "?" gives way to its only child, which leaves the builder just the operators that are written.
    grammar = _PRECEDENCE_RULES.sub("?", files("celpy").joinpath("cel.lark").read_text(encoding="utf-8"))
    return Lark(grammar + _GRAMMAR_FIXES, parser="lalr", start="expr", maybe_placeholders=False, transformer=_Builder())


def _unexpected(source: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "it ends too soon" if source.strip() else "it is empty; write an empty string as \"''\""
    position = error.pos_in_stream or 0
    rest = source[position:]
    hint = next((f" ({advice})" for start, advice in _HINTS.items() if re.match(start, rest)), "")
    return f"unexpected {rest[:20]!r} at character {position + 1}{hint}"


def _operator(symbol: str) -> Any:
    """Return the builder's method for an operator.

    The grammar reads an operator with what is to its left, and the right operand a rule later.
    """
    return lambda _, *left: FunctionCall(symbol, list(left))


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    """The builder of the syntax tree. The parser calls its method for each rule of the grammar as it goes."""

    relation_lt, relation_le, relation_gt, relation_ge = map(_operator, ("<", "<=", ">", ">="))
    relation_eq, relation_ne, relation_in = map(_operator, ("==", "!=", "in"))
    addition_add, addition_sub, unary_not, unary_neg = map(_operator, "+-!-")
    multiplication_mul, multiplication_div, multiplication_mod = map(_operator, "*/%")

    def relation(self, operation: FunctionCall, right: Node) -> Node:
        return FunctionCall(operation.function, [*operation.arguments, right])

    addition = multiplication = unary = relation

    def expr(self, condition: Node, then: Node, otherwise: Node) -> Node:
        return Conditional(condition, then, otherwise)

    def conditionalor(self, left: Node, right: Node) -> Node:
        return _logic("||", left, right)

    def conditionaland(self, left: Node, right: Node) -> Node:
        return _logic("&&", left, right)

    def member_dot(self, operand: Node, field: Token) -> Node:
        return Select(operand, field.strip("`"))

    def member_optional_dot(self, operand: Node, field: Token) -> Node:
        return Lookup(operand, Literal(field.strip("`")))

    def member_optional_index(self, operand: Node, key: Node) -> Node:
        return Lookup(operand, key)

    def member_index(self, operand: Node, key: Node) -> Node:
        if isinstance(key, Literal) and isinstance(key.value, str):
            return Select(operand, key.value)
        return Index(operand, key)

    def member_dot_arg(self, receiver: Node, name: Token, arguments: tuple[Node, ...] = ()) -> Node:
        if name in MACROS:
            return _macro(str(name), receiver, arguments)
        if isinstance(receiver, Name) and (call := _in_namespace(f"{receiver.name}.{name}", arguments)):
            return call
        return FunctionCall(f".{name}", [receiver, *arguments])

    def member_object(self, *_: object) -> Node:
        raise ExpressionError("is not valid CEL: there are no message types; write a map as {'key': value}")

    def ident_arg(self, name: Token, arguments: tuple[Node, ...] = ()) -> Node:
        match name, arguments:
            case "has", [Select(operand, field)]:
                return Has(operand, field)
            case "has", _:
                raise ExpressionError("is not valid CEL: has() takes one field, as in has(input.name)")
        return FunctionCall(str(name), list(arguments))

    def ident(self, name: Token) -> Node:
        return Literal(_CONSTANTS[name]) if name in _CONSTANTS else Name(str(name))

    dot_ident, dot_ident_arg = ident, ident_arg

    def exprlist(self, *nodes: Node) -> tuple[Node, ...]:
        return nodes

    def list_lit(self, *elements: Node) -> Node:
        return ListLiteral(list(elements))

    def optional_element(self, optional: Node) -> Node:
        return IfPresent(optional)

    def map_lit(self, *entries: tuple[Node, Node]) -> Node:
        return MapLiteral([key for key, _ in entries], [value for _, value in entries])

    def entry(self, key: Node, value: Node) -> tuple[Node, Node]:
        return key, value

    def optional_entry(self, key: Node, optional: Node) -> tuple[Node, Node]:
        return key, IfPresent(optional)

    def literal(self, token: Token) -> Node:
        return Literal(_number(token.lower()) if token.type == "NUMBER" else _quoted(str(token)))


def _logic(operator: str, left: Node, right: Node) -> Node:
    if isinstance(left, Logic) and left.operator == operator:
        left.operands.append(right)
        return left
    return Logic(operator, [left, right])


def _macro(name: str, over: Node, arguments: tuple[Node, ...]) -> Node:
    form = MACROS[name]
    for count in form.variable_counts:
        variables = tuple(each.name for each in arguments[:count] if isinstance(each, Name))
        match arguments[count:] if len(set(variables)) == count else ():
            case [result] if form.has_result:
                return Macro(name, over, variables, Literal(True), result)
            case [condition]:
                return Macro(name, over, variables, condition, Name(variables[0]))
            case [condition, result] if form.may_filter:
                return Macro(name, over, variables, condition, result)
    names = "a name" if 1 in form.variable_counts else "two names"
    raise ExpressionError(f"is not valid CEL: {name}() takes {names} and an expression, as in {name}({form.example})")


def _in_namespace(function: str, arguments: tuple[Node, ...]) -> Node | None:
    """Return a call such as `math.abs(x)`, or None if this is none, as `math` may also be a variable's name."""
    match function, arguments:
        case "cel.bind", [Name(variable), value, body]:
            return Bind(variable, value, body)
        case "cel.bind", _:
            raise ExpressionError("is not valid CEL: cel.bind() takes a name, its value and an expression")
        case "math.greatest" | "math.least", [_, _, *_]:
            return reduce(lambda left, right: FunctionCall(function, [left, right]), arguments)
    if function in FUNCTIONS and candidates(function, ("dyn",) * len(arguments)):
        return FunctionCall(function, list(arguments))
    return None


def _number(text: str) -> float:
    if "x" not in text and ("." in text or "e" in text):
        if math.isinf(float(text)):
            raise ExpressionError("the number is out of range for a double")
        return float(text)
    number = int(text.removesuffix("u"), 16 if "x" in text else 10)
    return checked_uint(number) if text.endswith("u") else checked_int(number)


def _quoted(token: str) -> str | bytes:
    quoted = token.lstrip("bBrR")
    prefix = token.removesuffix(quoted).lower()
    text = quoted[3:-3] if quoted[:3] in ('"""', "'''") else quoted[1:-1]
    is_bytes = "b" in prefix
    if is_bytes:
        text = text.encode("utf-8", "replace").decode("latin-1")  # one character for each byte
    if "r" not in prefix:
        text = _ESCAPE.sub(lambda match: _unescaped(match[1], is_bytes), text)
    return text.encode("latin-1") if is_bytes else text


def _unescaped(code: str, is_bytes: bool) -> str:
    if code in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[code]
    if len(code) > 1 and not (is_bytes and code[0] in "uU"):
        point = int(code, 8) if code[0].isdigit() else int(code[1:], 16)
        if point <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
            return chr(point)
    raise ExpressionError(f"is not valid CEL: {code!r} cannot follow a backslash; for a pattern, write r'…'")
