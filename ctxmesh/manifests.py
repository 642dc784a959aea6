"""This module reads manifests from YAML 1.2 or JSON, as people save them, into plain JSON that remembers its lines.

Values are built from the parser's events, so that nesting and aliases are bounded before they cost anything.
"""

import json
import math
import pathlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

import yaml as pyyaml
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ctxmesh import jsontext, limits
from ctxmesh.errors import Fault, Path, Refusal
from ctxmesh.jsontext import Json
from ctxmesh.yamlscanner import NestedTooDeeply, Scanner

SUFFIXES = {".yaml", ".yml", ".json"}
MAX_MANIFESTS = 5000
MAX_YAML_VALUES = 100_000

_STANDARD_TAG = "tag:yaml.org,2002:"
_LIST_LEVELS = 2  # a List and its `items`, above each manifest

# YAML 1.2's core schema. Whatever else is written without quotes is a string: `on`, `no`, `2026-01-01`.
_SCALARS: list[tuple[str, re.Pattern[str], Callable[[str], Json]]] = [
    ("null", re.compile("~|null|Null|NULL|"), lambda _: None),
    ("bool", re.compile("true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    ("int", re.compile("[-+]?[0-9]+"), int),
    ("int", re.compile("0o[0-7]+|0x[0-9a-fA-F]+"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    ("float", re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda _: math.nan),
]


class Unreadable(Refusal):
    """A file that cannot be read as manifests, because of `cause` on `line`."""

    def __init__(self, source: str, line: int, cause: str, status: int = 422) -> None:
        message = f"{source}:{line}: {cause}" if source else f"line {line}: {cause}"
        super().__init__(status, "too_large" if status == 413 else "invalid", message, [Fault((), message)])
        self.line = line
        self.cause = cause


class _DuplicateKey(ValueError):
    pass


@dataclass(slots=True)
class _Node:
    value: Json
    line: int
    size: int = 2
    height: int = 0
    children: dict[str | int, tuple[int, "_Node"]] = field(default_factory=dict)
    """Each child, with the line of its key."""


@dataclass(frozen=True)
class Document:
    value: Json
    source: str
    _root: Callable[[], _Node] = field(repr=False, compare=False)
    _prefix: Path = ()

    def line(self, path: Path = ()) -> int:
        """Return the line of the field at `path`, or for a missing field that of the nearest one around it."""
        node = self._root()
        line = node.line
        for part in (*self._prefix, *path):
            if part not in node.children:
                break
            line, node = node.children[part]
        return line

    def locate(self, fault: Fault) -> str:
        """Return the fault with its file and line."""
        return f"{self.source}:{self.line(fault.path)}: {fault}"


def files_at(path: pathlib.Path) -> list[pathlib.Path]:
    """Return the file, or a folder's YAML and JSON files at any depth, but no hidden ones."""
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def read(data: bytes, source: str = "") -> list[Document]:
    """Return every manifest in a file, with a `List` flattened and empty documents left out."""
    text = _decode(data, source)
    found = (manifest for whole in _read_json(text, source) or _read_yaml(text, source) for manifest in _items(whole))
    if len(documents := list(islice(found, MAX_MANIFESTS + 1))) > MAX_MANIFESTS:
        raise _too_many_manifests(source)
    for document in documents:
        if len(jsontext.dumps(document.value)) > limits.MANIFEST_BYTES:
            raise _too_large(source, document.line() if len(documents) > 1 else 1)
        try:
            jsontext.check_depth(document.value)
        except jsontext.JsonError:
            raise _too_deep(source, document.line()) from None
    return documents


def _decode(data: bytes, source: str) -> str:
    encoding = json.detect_encoding(data)  # YAML tells UTF-8, 16 and 32 apart by the same rule
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unreadable(source, line, "this is not Unicode text; save the file as UTF-8") from None
    # Files that were joined end to end each bring their own byte order mark.
    return re.sub("\r\n?", "\n", text).replace("\n\ufeff", "\n")


def _read_json(text: str, source: str) -> list[Document]:
    """Return the document if the text is JSON, which reads a hundred times faster than as YAML.

    Its lines are found on demand, unless it is huge.
    """
    is_huge = len(text) > limits.MANIFEST_BYTES
    try:
        value = json.loads(text, object_pairs_hook=_without_duplicates)
        jsontext.dumps(value)
    except (ValueError, RecursionError) as error:
        if is_huge and isinstance(error, _DuplicateKey):
            raise Unreadable(source, 1, str(error)) from None
        return []

    @cache
    def root() -> _Node:
        with suppress(Unreadable):
            if not is_huge:
                return next(_Builder(text, source).documents())
        return _Node(value, line=1)

    return [Document(value, source, root)]


def _without_duplicates(pairs: list[tuple[str, Json]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _DuplicateKey(f"duplicate key {key[:100]!r}")
    return value


def _refuse_by_length(text: str, source: str) -> None:
    """Refuse what is plainly an oversized manifest, alone or in a list, without the slow parsing of YAML."""
    line = 1
    for document in re.split(r"(?m)^(?=---\s)", text):
        if len(document) > limits.MANIFEST_BYTES and not re.search(r'(?m)(^items|"items")\s*:\s*\[', document):
            first_item = re.search(r"(?m)^items:\s*^( *)- |^- ", document)
            items = re.split(f"(?m)^(?={first_item[1] or ''}- )", document) if first_item else [document]
            for index, item in enumerate(items):
                if len(item) > limits.MANIFEST_BYTES:
                    raise _too_large(source, line + "".join(items[:index]).count("\n"))
        line += document.count("\n")


def _refuse_by_count(text: str, source: str) -> None:
    """Count with libyaml, which is thirty times as fast, and refuse what is past a limit.

    It reads YAML 1.1, so it builds nothing here, and what it cannot parse is left to `_Builder` and its limits.
    """
    values = documents = depth = item_size = 0
    with suppress(pyyaml.YAMLError):
        for event in pyyaml.parse(text.replace("\t", " "), pyyaml.CSafeLoader):
            if isinstance(event, pyyaml.NodeEvent):
                values, documents = values + 1, documents + (depth == 0)
                if depth <= _LIST_LEVELS:
                    item_size, item_line = 0, event.start_mark.line + 1  # type: ignore[union-attr]
                item_size += len(getattr(event, "value", ""))
                if item_size > limits.MANIFEST_BYTES:
                    raise _too_large(source, item_line)
                if values > MAX_YAML_VALUES and documents > MAX_MANIFESTS:
                    raise _too_many_manifests(source)
                if values > MAX_YAML_VALUES:
                    raise _too_many_values(source, item_line)
            depth += isinstance(event, pyyaml.CollectionStartEvent) - isinstance(event, pyyaml.CollectionEndEvent)
            if depth > limits.JSON_DEPTH + _LIST_LEVELS:
                raise _too_deep(source, event.start_mark.line + 1)  # type: ignore[union-attr]


def _read_yaml(text: str, source: str) -> Iterator[Document]:
    _refuse_by_length(text, source)
    _refuse_by_count(text, source)
    for root in _Builder(text, source).documents():
        # The round trip gives each alias a copy of its own, and joins escaped surrogate pairs.
        yield Document(json.loads(json.dumps(root.value)), source, lambda root=root: root)  # type: ignore[misc]


def _items(document: Document) -> Iterator[Document]:
    match document.value:
        case None:
            return
        case list(items):
            prefix = document._prefix
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            prefix = (*document._prefix, "items")
        case _:
            yield document
            return
    for index, item in enumerate(items or ()):
        yield Document(item, document.source, document._root, (*prefix, index))


class _Builder:
    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._anchors: dict[str, _Node] = {}
        self._aliased_bytes = self._values = 0

    def documents(self) -> Iterator[_Node]:
        yaml = YAML(typ="safe", pure=True)
        yaml.Scanner = Scanner
        try:
            self._events: Iterator[Any] = yaml.parse(self._text)
            for event in self._events:
                if isinstance(event, events.DocumentStartEvent):
                    self._anchors.clear()
                    yield self._node(next(self._events), depth=0)
        except NestedTooDeeply as error:
            raise _too_deep(self._source, error.problem_mark.line + 1) from None
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise self._refuse(line, f"the control character U+{error.character:04X} is not allowed") from None
        except (AssertionError, ValueError, OverflowError) as error:  # an unknown %YAML version, or a bad \U escape
            raise self._refuse(1, f"this is not valid YAML: {error}") from None

    def _node(self, event: Any, depth: int) -> _Node:
        line, self._values = event.start_mark.line + 1, self._values + 1
        if self._values > MAX_YAML_VALUES:
            raise _too_many_values(self._source, line)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        if isinstance(event, events.ScalarEvent):
            node = _Node(self._scalar(event, line), line, size=len(event.value) + 2)
        else:
            if depth >= limits.JSON_DEPTH + _LIST_LEVELS:
                raise _too_deep(self._source, line)
            if event.tag not in (None, f"{_STANDARD_TAG}map", f"{_STANDARD_TAG}seq"):
                raise self._unsupported_tag(event, line)
            build = self._mapping if isinstance(event, events.MappingStartEvent) else self._sequence
            node = build(line, depth + 1)
            node.size += sum(len(str(key)) + child.size for key, (_, child) in node.children.items())
            node.height = 1 + max((child.height for _, child in node.children.values()), default=0)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> _Node:
        if (node := self._anchors.get(anchor)) is None:
            raise self._refuse(line, f"the alias *{anchor} names no finished anchor; quote text that starts with *")
        self._aliased_bytes += node.size
        if self._aliased_bytes > limits.MANIFEST_BYTES:
            cause = f"the alias *{anchor} expands past the size limit of {limits.in_words(limits.MANIFEST_BYTES)}"
            raise Unreadable(self._source, line, cause, 413)
        if depth + node.height > limits.JSON_DEPTH + _LIST_LEVELS:
            raise _too_deep(self._source, line)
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

    def _sequence(self, line: int, depth: int) -> _Node:
        node = _Node([], line)
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            item = self._node(event, depth)
            node.children[len(node.value)] = (event.start_mark.line + 1, item)
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, depth: int) -> _Node:
        own: dict[str | int, tuple[int, _Node]] = {}
        merged: dict[str | int, tuple[int, _Node]] = {}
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
        return _Node({key: child.value for key, (_, child) in children.items()}, line, children=children)

    def _key(self, event: Any, depth: int) -> str:
        key = self._node(event, depth)
        if key.height:
            raise self._refuse(event.start_mark.line + 1, "a key must be text; quote a value that starts with { or [")
        return str(event.value if isinstance(event, events.ScalarEvent) else key.value)

    def _merge(self, value: _Node, line: int) -> dict[str | int, tuple[int, _Node]]:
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


def _too_many_manifests(source: str) -> Unreadable:
    return Unreadable(source, 1, f"there are more than the limit of {MAX_MANIFESTS:,} manifests at once", 413)


def _too_many_values(source: str, line: int) -> Unreadable:
    cause = f"there are more than the limit of {MAX_YAML_VALUES:,} keys and values in YAML; use JSON"
    return Unreadable(source, line, cause, 413)


def _too_large(source: str, line: int) -> Unreadable:
    limit = limits.in_words(limits.MANIFEST_BYTES)
    return Unreadable(source, line, f"the manifest is larger than the limit of {limit}", 413)


def _too_deep(source: str, line: int) -> Unreadable:
    return Unreadable(source, line, f"the manifest is nested deeper than the limit of {limits.JSON_DEPTH} levels")
