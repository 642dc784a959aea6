"""List, rotate and retire the keys that sign run tokens."""

import click

from apps.accounts import keys
from ctxmesh.resources import conditions
from ctxmesh_project.commands.server import require_secret_key


@click.group(help=__doc__)
def command() -> None:
    require_secret_key()


@command.command("list")
def list_keys() -> None:
    """List the keys: pending, signing, published (it still verifies) or retired."""
    click.echo(f"{'KID':<45}{'STATE':<11}SIGNS FROM")
    for key, state in keys.states():
        click.echo(f"{key.kid:<45}{state:<11}{conditions.timestamp(key.signs_from)}")


@command.command()
@click.option(
    "--after",
    type=click.IntRange(0, 365 * 24 * 3600),
    default=keys.NOTICE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long it is published before it signs.",
)
def rotate(after: int) -> None:
    """Publish a new key, and print its id."""
    click.echo(keys.rotate(max(after, keys.REFRESH_SECONDS + 1)).kid)  # no sooner than every process publishes it


@command.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("kid")  # which may start with a hyphen
def retire(kid: str) -> None:
    """Withdraw a key that no longer signs. Tokens that it signed stop verifying."""
    keys.retire(kid)
    click.echo(f"{kid} retired")
