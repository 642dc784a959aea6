"""Create, list and revoke API tokens."""

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from apps.accounts import roles, tokens, users
from apps.accounts.models import Token
from ctxmesh import jsontext
from ctxmesh.resources import conditions
from ctxmesh.roles import Role

command = click.Group(help=__doc__)


@command.command()
@click.argument("user")
@click.option("-n", "--namespace", help="Where the role holds.")
@click.option("--role", type=click.Choice(list(Role)), help="Replaces the user's role in that namespace.")
@click.option("--scope", "scopes", multiple=True, help="A scope that the token's runs may exercise. Repeatable.")
@click.option("--superuser", is_flag=True, help="Make the user an editor of every namespace, and of tenants.")
def create(user: str, namespace: str | None, role: str | None, scopes: tuple[str, ...], superuser: bool) -> None:
    """Print a new token for USER, who is made if need be. It cannot be shown again."""
    click.echo(tokens.issue(user, namespace, role, scopes, superuser))


@command.command("list")
@click.argument("user", required=False)
@click.option("-o", "--output", type=click.Choice(["table", "json"]), default="table")
def list_tokens(user: str | None, output: str) -> None:
    """List everyone's tokens, or USER's."""
    rows = Token.objects.filter(user=users.find(user)) if user else Token.objects.all()
    listed = [_describe(token) for token in rows.select_related("user").order_by("id")]
    if output == "json":
        click.echo(jsontext.dumps(listed))
        return
    table = Table("ID", "USER", "ROLES", "SCOPES", "CREATED", "STATE", box=None, pad_edge=False)
    for each in listed:
        rights = "superuser" if each["superuser"] else " ".join(f"{key}:{role}" for key, role in each["roles"].items())
        cells = each["id"], each["user"], rights, " ".join(each["scopes"]), each["createdAt"], each["state"]
        table.add_row(*map(Text, cells))
    Console(width=1000).print(table)  # never cut short: an id is there to be copied


@command.command()
@click.argument("token")
def revoke(token: str) -> None:
    """Revoke TOKEN, given whole or by its ID in the list."""
    tokens.revoke(token)
    click.echo(f"{token[: tokens.PREFIX_LENGTH]} revoked")


def _describe(token: Token) -> jsontext.Json:
    caller = roles.caller_for(token.user)
    return {
        "id": token.prefix,
        "user": caller.username,
        "superuser": caller.is_superuser,
        "roles": caller.roles,
        "scopes": token.scopes,
        "createdAt": conditions.timestamp(token.created_at),
        "state": "revoked" if token.revoked_at else "valid" if token.user.is_active else "user inactive",
    }
