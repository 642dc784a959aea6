from argparse import ArgumentParser
from typing import Any

from apps.accounts import keys
from apps.core.management.base import PlatformCommand, integer, require_secret_key, subcommands
from ctxmesh.resources import conditions


class Command(PlatformCommand):
    help = "List, rotate and retire the keys that sign run tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = subcommands(parser)
        add("list", "List the keys: pending, signing, published (it still verifies) or retired.")
        add("rotate", "Publish a new key, and print its id.").add_argument(
            "--after",
            type=integer(0, 365 * 24 * 3600),
            default=keys.NOTICE_SECONDS,
            metavar="SECONDS",
            help="How long it is published before it signs. By default %(default)s.",
        )
        # A key's id may start with a hyphen, so here a hyphen marks no option, and `handle` answers --help.
        summary = "Withdraw a key that no longer signs. Tokens that it signed stop verifying."
        self._retire = add("retire", summary, prefix_chars="+", add_help=False)
        self._retire.add_argument("kid", metavar="KID")

    def handle(self, *, action: str, **options: Any) -> None:
        if options.get("kid") == "--help":
            self.say(self._retire.format_help())
            return
        require_secret_key()
        match action:
            case "list":
                self.say(f"{'KID':<45}{'STATE':<11}SIGNS FROM")
                for key, state in keys.states():
                    self.say(f"{key.kid:<45}{state:<11}{conditions.timestamp(key.signs_from)}")
            case "rotate":
                after = max(options["after"], keys.REFRESH_SECONDS + 1)  # no sooner than every process publishes it
                self.say(keys.rotate(after).kid)
            case "retire":
                keys.retire(options["kid"])
                self.say(f"{options['kid']} retired")
