"""The manifests that -f names."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from ctxmesh.manifests import Document, files_at, read


def contents(paths: Iterable[Path]) -> Iterator[tuple[bytes, str]]:
    """Yield each file's bytes and name."""
    for path in paths:
        if str(path) == "-":
            yield sys.stdin.buffer.read(), "<stdin>"
            continue
        for file in files_at(path):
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
