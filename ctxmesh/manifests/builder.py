"""This module builds values from the YAML parser's events, so that nesting and aliases are bounded as it goes."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ctxmesh import jsontext, limits
from ctxmesh.jsontext import Json
from ctxmesh.manifests import bounds
from ctxmesh.manifests.bounds import LIST_LEVELS, Unreadable, too_deep, too_many_values
from ctxmesh.manifests.scanner import NestedTooDeeply, Scanner, reader_for

_STANDARD_TAG = "tag:yaml.org,2002:"

# YAML 1.2's core schema. Whatever else is written without quotes is a string: `on`, `no`, `2026-01-01`.
_SCALARS: list[tuple[str, re.Pattern[str], Callable[[str], Json]]] = [
    ("null", re.compile("~|null|Null|NULL|"), lambda _: None),
    ("bool", re.compile("true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    ("int", re.compile("[-+]?[0-9]+"), int),
    ("int", re.compile("0o[0-7]+|0x[0-9a-fA-F]+"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    ("float", re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda _: math.nan),
]


@dataclass(slots=True)
class Node:
    value: Json
    line: int
    size: int = 2
    height: int = 0
    children: dict[str | int, tuple[int, "Node"]] = field(default_factory=dict)
    """Each child, with the line of its key."""


class Builder:
    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._anchors: dict[str, Node] = {}
        self._aliased_bytes = self._values = 0

    def documents(self) -> Iterator[Node]:
        yaml = YAML(typ="safe", pure=True)
        yaml.Reader, yaml.Scanner = reader_for(self._text), Scanner
        try:
            self._events: Iterator[Any] = yaml.parse(self._text)
            for event in self._events:
                if isinstance(event, events.DocumentStartEvent):
                    self._anchors.clear()
                    yield self._node(next(self._events), depth=0)
        except NestedTooDeeply as error:
            raise too_deep(self._source, error.problem_mark.line + 1) from None
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise self._refuse(line, f"the control character U+{error.character:04X} is not allowed") from None
        except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML version, or a bad \U escape
            raise self._refuse(1, f"this is not valid YAML: {error}") from None

    def _node(self, event: Any, depth: int) -> Node:
        line, self._values = event.start_mark.line + 1, self._values + 1
        if self._values > bounds.MAX_YAML_VALUES:
            raise too_many_values(self._source, line)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        if isinstance(event, events.ScalarEvent):
            node = Node(self._scalar(event, line), line, size=len(event.value) + 2)
        else:
            if depth >= limits.JSON_DEPTH + LIST_LEVELS:
                raise too_deep(self._source, line)
            if event.tag not in (None, f"{_STANDARD_TAG}map", f"{_STANDARD_TAG}seq"):
                raise self._unsupported_tag(event, line)
            build = self._mapping if isinstance(event, events.MappingStartEvent) else self._sequence
            node = build(line, depth + 1)
            node.size += sum(len(str(key)) + child.size for key, (_, child) in node.children.items())
            node.height = 1 + max((child.height for _, child in node.children.values()), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            raise self._refuse(line, f"the alias *{anchor} names no finished anchor; quote text that starts with *")
        self._aliased_bytes += node.size
        if self._aliased_bytes > limits.MANIFEST_BYTES:
            cause = f"the alias *{anchor} expands past the size limit of {limits.in_words(limits.MANIFEST_BYTES)}"
            raise Unreadable(self._source, line, cause, 413)
        if depth + node.height > limits.JSON_DEPTH + LIST_LEVELS:
            raise too_deep(self._source, line)
        return node

    def _scalar(self, event: Any, line: int) -> Json:
        tag = event.tag and event.tag.removeprefix(_STANDARD_TAG)
        if tag in ("str", "!") or (event.style and not tag):
            return event.value
        for name, pattern, convert in _SCALARS:
            if tag in (None, name) and pattern.fullmatch(event.value):
                try:
                    jsontext.dumps(value := convert(event.value))
                except ValueError:
                    cause = f"{event.value[:40]} is not a number that JSON can hold; quote it"
                    raise self._refuse(line, cause) from None
                return value
        if tag:
            raise self._unsupported_tag(event, line)
        return event.value

    def _sequence(self, line: int, depth: int) -> Node:
        node = Node([], line)
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            item = self._node(event, depth)
            node.children[len(node.value)] = (event.start_mark.line + 1, item)
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, depth: int) -> Node:
        own: dict[str | int, tuple[int, Node]] = {}
        merged: dict[str | int, tuple[int, Node]] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            key, key_line = self._key(event, depth), event.start_mark.line + 1
            if key in own:
                raise self._refuse(key_line, f"duplicate key {key[:100]!r}: it is also on line {own[key][0]}")
            value = self._node(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                merged = self._merge(value, key_line) | merged
            else:
                own[key] = (key_line, value)
        children = merged | own
        return Node({key: child.value for key, (_, child) in children.items()}, line, children=children)

    def _key(self, event: Any, depth: int) -> str:
        key = self._node(event, depth)
        if key.height:
            raise self._refuse(event.start_mark.line + 1, "a key must be text; quote a value that starts with { or [")
        return str(event.value if isinstance(event, events.ScalarEvent) else key.value)

    def _merge(self, value: Node, line: int) -> dict[str | int, tuple[int, Node]]:
        mappings = [item for _, item in value.children.values()] if isinstance(value.value, list) else [value]
        if not all(isinstance(each.value, dict) for each in mappings):
            raise self._refuse(line, "the merge key << takes a mapping, or a list of mappings")
        return {key: child for each in reversed(mappings) for key, child in each.children.items()}

    def _syntax_error(self, error: MarkedYAMLError) -> Unreadable:
        index = (error.problem_mark or error.context_mark).line
        lines = self._text.split("\n")[: index + 1]
        if re.match(r"[ -]*\t", lines[-1]):
            return self._refuse(index + 1, "a tab is used to indent; YAML allows only spaces")
        for number, line in list(enumerate(lines, 1))[-2:]:
            if re.match(r"[ -]*(\w+:)?\xa0", line):
                return self._refuse(number, "a no-break space (U+00A0) stands where YAML needs a plain one")
        cause = f"this is not valid YAML: {error.problem or error.context}"
        if error.problem and error.context and error.context_mark:
            cause += f" ({error.context} on line {error.context_mark.line + 1})"
        if "mapping values are not allowed" in cause:
            cause += "; check the indentation, and quote a value that contains ': '"
        return self._refuse(index + 1, cause)

    def _unsupported_tag(self, event: Any, line: int) -> Unreadable:
        tag = event.tag.replace(_STANDARD_TAG, "!!")[:100]
        return self._refuse(line, f"the tag {tag} is not supported here; quote text that starts with !")

    def _refuse(self, line: int, cause: str) -> Unreadable:
        return Unreadable(self._source, line, cause)
