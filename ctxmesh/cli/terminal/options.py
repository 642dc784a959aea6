"""The options that the API's clients share."""

import os
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ctxmesh import jsontext
from ctxmesh.cli import envfile
from ctxmesh.client import Client
from ctxmesh.jsontext import Json

namespace = click.option(
    "-n",
    "--namespace",
    envvar="CTXMESH_NAMESPACE",
    default="default",
    help="The namespace. By default CTXMESH_NAMESPACE, or `default`.",
)
output = click.option(
    "-o", "--output", type=click.Choice(["text", "json", "yaml"]), default="text", help="The format of the result."
)
wait = click.option("--wait/--no-wait", default=True, help="With --no-wait, print the run's id and leave it running.")
idempotency_key = click.option("--idempotency-key", help="Repeating the command with this key gives the same run.")


def files(*, required: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-f",
        "--filename",
        "paths",
        multiple=True,
        required=required,
        type=click.Path(exists=True, allow_dash=True, path_type=Path),
        help="A file of manifests, a folder of them, or - for standard input. Can be repeated.",
    )


def labels(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return the option --label, whose value is a dict, or None if it is not given."""

    def gather(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
        gathered: dict[str, str] = {}
        for key, equals, value in (each.partition("=") for each in pairs):
            if not (key and equals) or gathered.setdefault(key, value) != value:
                raise click.BadParameter("should be KEY=VALUE, with one value for each key")
        return gathered or None

    return click.option(
        "-l", "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=gather, help=f"{help} Can be repeated."
    )


def connect(namespace: str) -> Client:
    """Return a client of the platform that the environment names, or else of a `ctxmesh dev` in this folder."""
    local = envfile.DEFAULT_DIRECTORY / "env"
    if os.environ.keys().isdisjoint({"CTXMESH_URL", "CTXMESH_TOKEN"}) and os.access(local, os.R_OK):
        settings = envfile.read(local)
        return Client(settings.get("CTXMESH_URL"), settings.get("CTXMESH_TOKEN"), namespace)
    return Client(namespace=namespace)


def api_client(function: Callable[..., None]) -> Callable[..., None]:
    """Add -n and -o to a command, and pass it a `Client` first."""

    @namespace
    @output
    @wraps(function)
    def connected(namespace: str, **parameters: Any) -> None:
        with connect(namespace) as client:
            function(client, **parameters)

    return connected


class JsonText(click.ParamType):  # type: ignore[type-arg]  # the SDK allows a click where it is not generic
    """An option whose value is JSON, or `@FILE`, or `-` for standard input."""

    name = "json"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Json:
        try:
            if value == "-":
                return jsontext.loads(sys.stdin.buffer.read())
            return jsontext.loads(Path(value[1:]).read_bytes() if value.startswith("@") else value)
        except OSError as error:
            self.fail(f"cannot read {value[1:]}: {error.strerror}", param, ctx)
        except jsontext.JsonError as error:
            self.fail(f"it {error}. Text needs quotes of its own, as in '\"hello\"'.", param, ctx)
