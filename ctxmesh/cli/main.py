"""The group of all commands. It imports only the one that was asked for, so that clients start without Django."""

import ast
import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import click

from ctxmesh import __version__
from ctxmesh.cli import commands
from ctxmesh.cli.terminal.text import printable
from ctxmesh.errors import Refusal, did_you_mean

COMMANDS = sorted(each.stem for each in Path(commands.__file__).parent.glob("[!_]*.py"))

PLATFORM_COMMANDS = {
    "crds": "Print the Kubernetes definitions of the resource kinds.",
    "demo": "Start everything, and show a workflow and a team at work.",
    "dev": "Run the whole platform on this machine, until Ctrl-C.",
    "keys": "List, rotate and retire the keys that sign run tokens.",
    "migrate": "Bring the database up to date. Any number may run at once.",
    "serve": "Serve the REST API and the admin.",
    "sync_policies": "Mirror resources to and from Kubernetes, with their network policies and workloads.",
    "token": "Create, list and revoke API tokens.",
    "user": "Give a user a role, or take their access away.",
    "worker": "Run agents and workflows, and sweep for lost work.",
}
"""The platform's management commands, each with its line in `--help`, which the SDK shows without having them."""

PROJECT = "ctxmesh_project"


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*COMMANDS, *PLATFORM_COMMANDS])

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name in COMMANDS:
            return cast(click.Command, import_module(f"ctxmesh.cli.commands.{name}").command)
        return ManagementCommand(name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, PLATFORM_COMMANDS.get(name) or _summary(name)) for name in self.list_commands(ctx)]
            )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(printable(refusal.message)) from None


class ManagementCommand(click.Command):
    """A command of the platform or of Django, which parses its own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        if find_spec(PROJECT) and find_spec("celery"):  # a checkout has the first without the second
            os.environ["DJANGO_SETTINGS_MODULE"] = f"{PROJECT}.settings"
            if import_module("apps.core.management.base").run(self.name, ctx.args):
                return
        elif self.name in PLATFORM_COMMANDS:
            raise click.ClickException(
                f"`ctxmesh {self.name}` needs the platform, and only ctxmesh-sdk is installed. "
                "Install the package `ctxmesh`: run `pip install .` at the root of its repository."
            )
        hint = did_you_mean(str(self.name), [*COMMANDS, *PLATFORM_COMMANDS])
        raise click.UsageError(f"No such command {self.name!r}{hint}.", ctx.parent)


def _summary(name: str) -> str:
    """Return the first line of a command's docstring. To import every command for it would take a second."""
    source = Path(commands.__file__).with_name(f"{name}.py").read_bytes()
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Django's own commands, such as createsuperuser and shell, work too.",
)
@click.version_option(__version__)
def main() -> None:
    """Runs teams of AI agents durably and under control."""
