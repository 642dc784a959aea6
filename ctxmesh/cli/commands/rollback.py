"""Apply an earlier revision of a resource. That makes a new revision, so it can be undone in turn."""

import click

from ctxmesh.cli.commands import apply
from ctxmesh.cli.terminal import kinds, options
from ctxmesh.client import Client


@click.command(help=f"{__doc__}\n\nKIND/NAME works too. Exits with 1 if the resource is stored but cannot run.")
@click.argument("kind")
@click.argument("name", required=False)
@click.option("--to", type=click.IntRange(1), help="The revision. By default, the latest that differs from today's.")
@click.option("--dry-run", is_flag=True, help="Check it against what is stored, and store nothing.")
@options.api_client
def command(client: Client, kind: str, name: str | None, to: int | None, dry_run: bool, output: str) -> None:
    apply.report(client.rollback(*kinds.resource(kind, name), to, dry_run=dry_run), dry_run, output)
