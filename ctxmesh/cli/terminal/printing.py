"""This module writes results. All that is printed passes through `printable`, and nothing is read as markup."""

import json
from collections.abc import Iterable, Sequence

import click

from ctxmesh import yamltext
from ctxmesh.cli.terminal.text import one_line, printable
from ctxmesh.jsontext import Json

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def say(text: str) -> None:
    click.echo(printable(text))


def note(text: str, colour: str | None = None) -> None:
    """Write a remark to standard error, where a pipe does not get it."""
    click.secho(printable(text), fg=colour, err=True)


def data(value: Json, output: str = "json") -> None:
    text = yamltext.dumps(value) if output == "yaml" else json.dumps(value, indent=2, ensure_ascii=False)
    say(text.removesuffix("\n"))


def diff(lines: Iterable[str]) -> None:
    for line in lines:
        click.secho(printable(line), fg=_DIFF_COLOURS.get(line[:1]))


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], when_empty: str) -> None:
    lines = [headings, *([one_line(cell) for cell in row] for row in rows)]
    if len(lines) == 1:
        note(when_empty)
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("   ".join(map(str.ljust, line, widths)).rstrip())
