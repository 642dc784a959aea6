"""This module has the limits on a file of manifests, and refuses one that is past them before it costs much."""

import re
from contextlib import suppress

import yaml as pyyaml

from ctxmesh import limits
from ctxmesh.errors import Fault, Refusal

MAX_MANIFESTS = 5000
MAX_YAML_VALUES = 100_000
LIST_LEVELS = 2  # a List and its `items`, above each manifest


class Unreadable(Refusal):
    """A file that cannot be read as manifests, because of `cause` on `line`."""

    def __init__(self, source: str, line: int, cause: str, status: int = 422) -> None:
        message = f"{source}:{line}: {cause}" if source else f"line {line}: {cause}"
        super().__init__(status, "too_large" if status == 413 else "invalid", message, [Fault((), message)])
        self.line = line
        self.cause = cause


def refuse_by_length(text: str, source: str) -> None:
    """Refuse what is plainly an oversized manifest, alone or in a list, without the slow parsing of YAML."""
    line = 1
    for document in re.split(r"(?m)^(?=---\s)", text):
        if len(document) > limits.MANIFEST_BYTES and not re.search(r'(?m)(^items|"items")\s*:\s*\[', document):
            first_item = re.search(r"(?m)^items:\s*^( *)- |^- ", document)
            items = re.split(f"(?m)^(?={first_item[1] or ''}- )", document) if first_item else [document]
            for index, item in enumerate(items):
                if len(item) > limits.MANIFEST_BYTES:
                    raise too_large(source, line + "".join(items[:index]).count("\n"))
        line += document.count("\n")


def refuse_by_count(text: str, source: str) -> None:
    """Count with libyaml, which is thirty times as fast, and refuse what is past a limit.

    It reads YAML 1.1, so it builds nothing here, and what it cannot parse is left to the builder and its limits.
    """
    values = documents = depth = item_size = 0
    with suppress(pyyaml.YAMLError):
        for event in pyyaml.parse(text.replace("\t", " "), pyyaml.CSafeLoader):
            if isinstance(event, pyyaml.NodeEvent):
                values, documents = values + 1, documents + (depth == 0)
                if depth <= LIST_LEVELS:
                    item_size, item_line = 0, event.start_mark.line + 1  # type: ignore[union-attr]
                item_size += len(getattr(event, "value", ""))
                if item_size > limits.MANIFEST_BYTES:
                    raise too_large(source, item_line)
                if values > MAX_YAML_VALUES and documents > MAX_MANIFESTS:
                    raise too_many_manifests(source)
                if values > MAX_YAML_VALUES:
                    raise too_many_values(source, item_line)
            depth += isinstance(event, pyyaml.CollectionStartEvent) - isinstance(event, pyyaml.CollectionEndEvent)
            if depth > limits.JSON_DEPTH + LIST_LEVELS:
                raise too_deep(source, event.start_mark.line + 1)  # type: ignore[union-attr]


def too_many_manifests(source: str) -> Unreadable:
    return Unreadable(source, 1, f"there are more than the limit of {MAX_MANIFESTS:,} manifests at once", 413)


def too_many_values(source: str, line: int) -> Unreadable:
    cause = f"there are more than the limit of {MAX_YAML_VALUES:,} keys and values in YAML; use JSON"
    return Unreadable(source, line, cause, 413)


def too_large(source: str, line: int) -> Unreadable:
    limit = limits.in_words(limits.MANIFEST_BYTES)
    return Unreadable(source, line, f"the manifest is larger than the limit of {limit}", 413)


def too_deep(source: str, line: int) -> Unreadable:
    return Unreadable(source, line, f"the manifest is nested deeper than the limit of {limits.JSON_DEPTH} levels")
