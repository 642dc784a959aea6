from argparse import ArgumentParser
from typing import Any

from apps.accounts import roles, tokens, users
from apps.accounts.models import Token
from apps.core.management.base import PlatformCommand, subcommands
from ctxmesh import jsontext
from ctxmesh.resources import conditions
from ctxmesh.roles import Role


class Command(PlatformCommand):
    help = "Create, list and revoke API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = subcommands(parser)
        create = add("create", "Print a new token for USER, who is made if need be. It cannot be shown again.")
        create.add_argument("user", metavar="USER")
        create.add_argument("-n", "--namespace", help="Where the role holds.")
        create.add_argument("--role", choices=list(map(str, Role)), help="Replaces the user's role in that namespace.")
        create.add_argument(
            "--scope",
            dest="scopes",
            metavar="SCOPE",
            action="append",
            default=[],
            help="A scope that the token's runs may exercise. Repeatable.",
        )
        create.add_argument(
            "--superuser", action="store_true", help="Make the user an editor of every namespace, and of tenants."
        )
        create.add_argument(
            "--expires", metavar="WHEN", help="A duration (45s, 90m, 12h, 30d, 2w), or a date or time. Default: never."
        )
        listing = add("list", "List everyone's tokens, or USER's.")
        listing.add_argument("user", metavar="USER", nargs="?")
        listing.add_argument("-o", "--output", choices=["table", "json"], default="table")
        add("revoke", "Revoke TOKEN, given whole or by its ID in the list.").add_argument("token", metavar="TOKEN")

    def handle(self, *, action: str, **options: Any) -> None:
        match action:
            case "create":
                rights = {name: options[name] for name in ("namespace", "role", "scopes", "superuser", "expires")}
                self.say(tokens.issue(options["user"], **rights))
            case "list":
                self._list(options["user"], options["output"])
            case "revoke":
                tokens.revoke(options["token"])
                self.say(f"{options['token'][: tokens.PREFIX_LENGTH]} revoked")

    def _list(self, user: str | None, output: str) -> None:
        found = Token.objects.filter(user=users.find(user)) if user else Token.objects.all()
        listed = [_describe(token) for token in found.select_related("user").order_by("id")]
        if output == "json":
            self.say(jsontext.dumps(listed).decode())
            return
        rows = [("ID", "USER", "ROLES", "SCOPES", "CREATED", "EXPIRES", "STATE")]
        for each in listed:
            rights = "superuser" if each["superuser"] else " ".join(map(":".join, each["roles"].items()))
            times = each["createdAt"], each["expiresAt"] or "never"
            rows.append((each["id"], each["user"], rights, " ".join(each["scopes"]), *times, each["state"]))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.say("  ".join(map(str.ljust, row, widths)).rstrip())


def _describe(token: Token) -> jsontext.Json:
    caller = roles.caller_for(token.user).admitted()
    return {
        "id": token.prefix,
        "user": caller.username,
        "superuser": caller.is_superuser,
        "roles": caller.roles,
        "scopes": token.scopes,
        "createdAt": conditions.timestamp(token.created_at),
        "expiresAt": token.expires_at and conditions.timestamp(token.expires_at),
        "state": _state(token),
    }


def _state(token: Token) -> str:
    if token.revoked_at:
        return "revoked"
    if token.has_expired:
        return "expired"
    return "valid" if token.user.is_active else "user inactive"
