"""This module parses an expression into its syntax tree, with cel-python's grammar."""

import math
import re
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from ctxmesh.workflow.cel.limits import MAX_DEPTH, ExpressionError, LimitError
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
    levels,
)
from ctxmesh.workflow.cel.values import checked_int, checked_uint

MACROS = ("all", "exists", "exists_one", "filter", "map")

# The grammar's own patterns for strings take exponential time on a run of backslashes, and it lacks trailing commas.
_GRAMMAR_FIXES = r"""
%override literal: NUMBER | QUOTED
%override list_lit: "[" [expr ("," expr)* ","?] "]"
%override map_lit: "{" [expr ":" expr ("," expr ":" expr)* ","?] "}"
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
        return Select(operand, str(field))

    def member_index(self, operand: Node, key: Node) -> Node:
        if isinstance(key, Literal) and isinstance(key.value, str):
            return Select(operand, key.value)
        return Index(operand, key)

    def member_dot_arg(self, receiver: Node, name: Token, arguments: tuple[Node, ...] = ()) -> Node:
        if name in MACROS:
            return _macro(str(name), receiver, arguments)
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

    def map_lit(self, *nodes: Node) -> Node:
        return MapLiteral(list(nodes[::2]), list(nodes[1::2]))

    def literal(self, token: Token) -> Node:
        return Literal(_number(token.lower()) if token.type == "NUMBER" else _quoted(str(token)))


def _logic(operator: str, left: Node, right: Node) -> Node:
    if isinstance(left, Logic) and left.operator == operator:
        left.operands.append(right)
        return left
    return Logic(operator, [left, right])


def _macro(name: str, over: Node, arguments: tuple[Node, ...]) -> Node:
    match name, arguments:
        case "map", [Name(variable), result]:
            return Macro(name, over, variable, Literal(True), result)
        case "map", [Name(variable), condition, result]:
            return Macro(name, over, variable, condition, result)
        case _, [Name(variable), condition]:
            return Macro(name, over, variable, condition, Name(variable))
    raise ExpressionError(f"is not valid CEL: {name}() takes a name and an expression, as in list.{name}(x, x > 0)")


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
