"""Give a user a role, or take their access away."""

import click

from apps.accounts import users
from ctxmesh.roles import Role

command = click.Group(help=__doc__)


@command.command()
@click.argument("user")
@click.argument("role", type=click.Choice([*list(Role), "none"]))
@click.option("-n", "--namespace", required=True, help="Where the role holds.")
def role(user: str, role: str, namespace: str) -> None:
    """Set USER's role in a namespace. `none` takes it away."""
    users.set_role(None, users.find(user), namespace, None if role == "none" else role)


@command.command()
@click.argument("user")
def deactivate(user: str) -> None:
    """Stop USER's tokens and login, and any further sub-run of their runs."""
    users.set_active(None, users.find(user), False)


@command.command()
@click.argument("user")
def activate(user: str) -> None:
    """Give a deactivated USER their access back."""
    users.set_active(None, users.find(user), True)
