"""This module says how two JSON values differ: place by place, or as a unified diff of their YAML."""

import difflib
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from ctxmesh import yamltext
from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json


class Absent(Enum):
    """Stands for a key or an item that one of the two values lacks, which is not the same as a null."""

    ABSENT = "absent"


class Difference(NamedTuple):
    path: Path
    before: Json
    after: Json

    @property
    def where(self) -> str:
        return Fault(self.path, "").where


def between(before: Json, after: Json, at: Path = ()) -> Iterator[Difference]:
    """Yield each innermost place where the values differ. The order of keys is no difference; `1` and `true` are."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from between(before.get(key, Absent.ABSENT), after.get(key, Absent.ABSENT), (*at, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index in range(max(len(before), len(after))):
            old, new = (items[index] if index < len(items) else Absent.ABSENT for items in (before, after))
            yield from between(old, new, (*at, index))
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield Difference(at, before, after)


def unified(before: Json, after: Json, before_name: str, after_name: str) -> list[str]:
    """Return the lines of a unified diff of two documents, either of which may be None.

    Both are written with their keys in one order, so that a key which has only moved does not show.
    """
    ranks = {key: rank for rank, key in enumerate(dict.fromkeys(_keys([after, before])))}
    old, new = (
        [] if each is None else yamltext.dumps(_sorted(each, ranks)).removesuffix("\n").split("\n")
        for each in (before, after)
    )
    return list(difflib.unified_diff(old, new, before_name, after_name, lineterm=""))


def _keys(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        yield from _keys(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from _keys(each)


def _sorted(value: Json, ranks: dict[str, int]) -> Json:
    if isinstance(value, dict):
        return {key: _sorted(value[key], ranks) for key in sorted(value, key=ranks.__getitem__)}
    return [_sorted(each, ranks) for each in value] if isinstance(value, list) else value
