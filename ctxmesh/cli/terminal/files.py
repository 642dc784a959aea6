"""The manifests that -f names."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from ctxmesh.errors import Fault
from ctxmesh.manifests import Document, read

SUFFIXES = {".yaml", ".yml", ".json"}


def contents(paths: Iterable[Path]) -> Iterator[tuple[bytes, str]]:
    """Yield each file's bytes and name. A folder gives its YAML and JSON files at any depth, but no hidden ones."""
    for path in paths:
        if str(path) == "-":
            yield sys.stdin.buffer.read(), "<stdin>"
            continue
        for file in _within(path) if path.is_dir() else [path]:
            try:
                yield file.read_bytes(), str(file)
            except OSError as error:
                raise click.FileError(str(file), error.strerror) from None


def documents(paths: Iterable[Path]) -> list[Document]:
    if found := [document for data, name in contents(paths) for document in read(data, name)]:
        return found
    raise nothing_in(paths)


def nothing_in(paths: Iterable[Path]) -> click.ClickException:
    return click.ClickException(f"There are no manifests in {', '.join(map(str, paths))}.")


def located(document: Document, fault: Fault) -> str:
    return f"{document.source}:{document.line(fault.path)}: {fault}"


def _within(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
