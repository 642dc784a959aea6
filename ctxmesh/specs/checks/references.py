"""This module finds the faults that any kind can have: dangling references and repeated names."""

from collections.abc import Iterator, Mapping, Sequence

from ctxmesh.errors import Fault, Path
from ctxmesh.spelling import suggestion


def dangling(path: Path, kind: str, name: str | None, known: Mapping[str, object]) -> Iterator[Fault]:
    if name is not None and name not in known:
        yield Fault(path, f"there is no {kind} {name!r} in this namespace{suggestion(name, known)}")


def repeated_names(path: Path, names: Sequence[str]) -> Iterator[Fault]:
    for index, name in enumerate(names):
        if name in names[:index]:
            yield Fault((*path, index, "name"), f"the name {name!r} is already taken")
