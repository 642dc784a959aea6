"""The `ctxmesh` command. It imports only the subcommand that was asked for, so that clients start without Django."""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import click

from ctxmesh.cli.terminal.text import printable
from ctxmesh.errors import Refusal

COMMANDS = "ctxmesh_project.commands"
SERVER_COMMANDS = f"{COMMANDS}.server"
FILES = {path.stem: path for path in (Path(__file__).parent / "commands").rglob("[!_]*.py")}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(FILES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in FILES and FILES[name].parent.name != "server":
            return cast(click.Command, import_module(f"{COMMANDS}.{name}").command)
        server = import_module(SERVER_COMMANDS)
        ctx.with_resource(server.explaining_database_errors())
        if name in FILES:
            return cast(click.Command, import_module(f"{SERVER_COMMANDS}.{name}").command)
        return cast(click.Command | None, server.of_django(name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(FILES[name])) for name in self.list_commands(ctx)])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(printable(refusal.message)) from None


def _summary(module: Path) -> str:
    return (ast.get_docstring(ast.parse(module.read_bytes())) or "").partition("\n")[0]


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Django's own commands, such as createsuperuser and shell, work too.",
)
@click.version_option(package_name="ctxmesh")
def main() -> None:
    """Runs teams of AI agents durably and under control."""
