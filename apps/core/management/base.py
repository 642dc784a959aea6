"""What the management commands share: how they start, how they print, and how they explain a failure."""

import argparse
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError, execute_from_command_line, get_commands
from django.db import OperationalError

from ctxmesh.cli.terminal.text import printable
from ctxmesh.errors import Refusal


class Error(CommandError):
    """A command has failed. Django prints the name of this class before the message, so it reads `Error: …`."""


class PlatformCommand(BaseCommand):
    """A command that reports its failures in one line, and writes nothing that a terminal would act on."""

    requires_system_checks = ()  # they import every view, and look at nothing that an operator can change
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def execute(self, *args: Any, **options: Any) -> str | None:
        with explained():
            return super().execute(*args, **options)

    def say(self, text: str) -> None:
        """Write a result to standard output at once."""
        self.stdout.write(printable(text))
        self.stdout.flush()

    def note(self, text: str, style: Callable[[str], str] = str) -> None:
        """Write a remark to standard error, where a pipe does not get it."""
        self.stderr.write(printable(text), style)


def run(name: str, arguments: Sequence[str]) -> bool:
    """Run a management command for the `ctxmesh` command. Return False if there is none of that name."""
    with exiting_on_error():
        set_up_django()
        if name != "help" and name not in get_commands():
            return False
        execute_from_command_line(["ctxmesh", name, *arguments])
    return True


def set_up_django() -> None:
    """Set Django up, unless it is already, and tune the garbage collector for a process of the platform."""
    if apps.ready:
        return
    gc.set_threshold(20_000)  # the default has a process spend a tenth of its time looking for cycles
    gc.disable()
    try:
        django.setup()
    finally:
        gc.freeze()  # modules stay for good, so no collection need look at them, not even the one at exit
        gc.enable()


@contextmanager
def explained() -> Iterator[None]:
    """Turn the failures that an operator can mend into an `Error` that says how."""
    try:
        yield
    except Error as error:
        raise Error(str(error), returncode=error.returncode) from None  # a subclass would be printed by its own name
    except Refusal as refusal:
        raise Error(printable(refusal.message)) from None
    except ImproperlyConfigured as error:
        raise Error(str(error)) from None
    except OperationalError as error:
        database = settings.DATABASES["default"]
        raise Error(
            f"Cannot use the database {database['NAME']!r} on {database['HOST'] or 'this machine'}: {error}\n"
            "Check CTXMESH_DATABASE_URL, and that PostgreSQL is running."
        ) from None


@contextmanager
def exiting_on_error() -> Iterator[None]:
    """End the process as a failed command would, in code that runs outside one."""
    try:
        with explained():
            yield
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.returncode)


def require_secret_key() -> None:
    try:
        _ = settings.SECRET_KEY
    except ImproperlyConfigured:  # which is what Django raises for an empty one
        raise Error(
            "CTXMESH_SECRET_KEY is not set. Give every ctxmesh process the same long random value, "
            "such as the output of `openssl rand -hex 32`."
        ) from None


def integer(minimum: int, maximum: int) -> Callable[[str], int]:
    """Return the argparse type of a whole number within bounds."""

    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"{text!r} should be a whole number from {minimum} to {maximum}")
        return int(text)

    return parse


def subcommands(parser: argparse.ArgumentParser) -> Callable[..., argparse.ArgumentParser]:
    """Return a function that adds a subcommand by name and summary. The chosen name is the option `action`."""
    group = parser.add_subparsers(dest="action", required=True, title="commands")
    return lambda name, summary, **options: group.add_parser(name, help=summary, description=summary, **options)
