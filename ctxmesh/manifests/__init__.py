"""This package reads YAML 1.2 or JSON files, as people save them, into plain JSON that remembers its lines.

`ctxmesh.resources.manifests` then says whether a document is a manifest.
"""

import json
import pathlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from ctxmesh import jsontext, limits
from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json
from ctxmesh.manifests import bounds
from ctxmesh.manifests.bounds import MAX_MANIFESTS, Unreadable, too_deep, too_large, too_many_manifests
from ctxmesh.manifests.builder import Builder, Node

__all__ = ["Document", "Unreadable", "files_at", "read"]

SUFFIXES = {".yaml", ".yml", ".json"}


class _DuplicateKey(ValueError):
    pass


@dataclass(frozen=True)
class Document:
    value: Json
    source: str
    _root: Callable[[], Node] = field(repr=False, compare=False)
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
        raise too_many_manifests(source)
    for document in documents:
        if len(jsontext.dumps(document.value)) > limits.MANIFEST_BYTES:
            raise too_large(source, document.line() if len(documents) > 1 else 1)
        try:
            jsontext.check_depth(document.value)
        except jsontext.JsonError:
            raise too_deep(source, document.line()) from None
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
    def root() -> Node:
        with suppress(Unreadable):
            if not is_huge:
                return next(Builder(text, source).documents())
        return Node(value, line=1)

    return [Document(value, source, root)]


def _without_duplicates(pairs: list[tuple[str, Json]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _DuplicateKey(f"duplicate key {key[:100]!r}")
    return value


def _read_yaml(text: str, source: str) -> Iterator[Document]:
    bounds.refuse_by_length(text, source)
    bounds.refuse_by_count(text, source)
    for root in Builder(text, source).documents():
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
