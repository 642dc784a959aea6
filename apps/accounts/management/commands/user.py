from argparse import ArgumentParser
from typing import Any

from apps.accounts import users
from apps.core.management.base import PlatformCommand, subcommands
from ctxmesh.roles import Role


class Command(PlatformCommand):
    help = "Give a user a role, or take their access away."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = subcommands(parser)
        role = add("role", "Set USER's role in a namespace. `none` takes it away.")
        deactivate = add("deactivate", "Stop USER's tokens and login, and any further sub-run of their runs.")
        activate = add("activate", "Give a deactivated USER their access back.")
        for each in (role, deactivate, activate):
            each.add_argument("user", metavar="USER")
        role.add_argument("role", choices=[*map(str, Role), "none"])
        role.add_argument("-n", "--namespace", required=True, help="Where the role holds.")

    def handle(self, *, action: str, user: str, **options: Any) -> None:
        if action == "role":
            role = None if options["role"] == "none" else Role(options["role"])
            users.set_role(None, users.find(user), options["namespace"], role)
        else:
            users.set_active(None, users.find(user), action == "activate")
