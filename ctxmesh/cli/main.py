"""The group of all commands. It imports only the one that was asked for, so that clients start without Django."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import click

from ctxmesh import __version__
from ctxmesh.cli.terminal.text import printable
from ctxmesh.errors import Refusal, did_you_mean

COMMANDS = {
    "apply": "Store manifests: all of them, or none.",
    "approve": "Approve or deny a paused run, or list those that wait for you.",
    "cancel": "Cancel a run and all below it.",
    "chat": "Talk to a team or an agent, one message a line.",
    "deadletters": "List, redrive or discard a registry's dead letters.",
    "delete": "Delete resources, by name or by the files that hold them.",
    "diff": "Show what an apply would change.",
    "fork": "Run a workflow again from one of its steps, reusing the outputs before it.",
    "get": "List resources or runs, or show one.",
    "graph": "Print the graph of a workflow or a team as Mermaid.",
    "history": "List the revisions of a resource, or show what one changed.",
    "launcher": "Run beside an agent: check the calls that come in, and pass on its calls to peers.",
    "replay": "Show what a changed workflow would have done with real runs.",
    "retry": "Run a workflow again from where it stopped, redoing only what did not succeed.",
    "rollback": "Apply an earlier revision of a resource.",
    "run": "Run a workflow, an agent or a team, and print its output.",
    "schema": "Print the JSON Schema of all manifests, for editors.",
    "signal": "Send a signal to a run, for a step that waits for it now or later.",
    "tree": "Show a run and all that it started.",
    "turns": "Show what an agent's model said, and which tools it called.",
    "validate": "Check manifests offline, and name each fault with its file and line.",
}
"""The modules of `ctxmesh.cli.commands`, each with its line in `--help`."""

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
"""The platform's management commands, each with its line in `--help`."""

PROJECT = "ctxmesh_project"


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS | PLATFORM_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name in COMMANDS:
            return cast(click.Command, import_module(f"ctxmesh.cli.commands.{name}").command)
        return ManagementCommand(name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted((COMMANDS | PLATFORM_COMMANDS).items()))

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
        hint = did_you_mean(str(self.name), COMMANDS | PLATFORM_COMMANDS)
        raise click.UsageError(f"No such command {self.name!r}{hint}.", ctx.parent)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Django's own commands, such as createsuperuser and shell, work too.",
)
@click.version_option(__version__)
def main() -> None:
    """Runs teams of AI agents durably and under control."""
