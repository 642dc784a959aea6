"""Commands that need Django. Importing this package sets it up, so its modules can import models."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import click
import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line, get_commands
from django.db import OperationalError

gc.set_threshold(20_000)  # the default has a process spend a tenth of its time looking for cycles
os.environ["DJANGO_SETTINGS_MODULE"] = "ctxmesh_project.settings"
try:
    django.setup()
except ImproperlyConfigured as error:
    raise click.ClickException(str(error)) from None


def require_secret_key() -> None:
    if not os.environ.get("CTXMESH_SECRET_KEY"):
        raise click.ClickException(
            "CTXMESH_SECRET_KEY is not set. Give every ctxmesh process the same long random value, "
            "such as the output of `openssl rand -hex 32`."
        )


@contextmanager
def explaining_database_errors() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        database = settings.DATABASES["default"]
        raise click.ClickException(
            f"Cannot use the database {database['NAME']!r} on {database['HOST'] or 'this machine'}: {error}\n"
            "Check CTXMESH_DATABASE_URL, and that PostgreSQL is running."
        ) from None


def of_django(name: str) -> click.Command | None:
    """Django's own command of that name, which parses its own arguments."""
    if name != "help" and name not in get_commands():
        return None

    @click.command(name, add_help_option=False, context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def command(arguments: tuple[str, ...]) -> None:
        execute_from_command_line(["ctxmesh", name, *arguments])

    return command
