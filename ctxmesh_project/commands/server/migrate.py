"""Bring the database up to date. Any number may run at once."""

import click
from django.conf import settings
from django.core.management import execute_from_command_line

from apps.core.postgres import base as postgres


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    settings.DATABASE_DEADLINES = False  # on a large table, a migration takes as long as it takes
    with postgres.exclusive("ctxmesh migrate"):
        execute_from_command_line(["ctxmesh", "migrate", *arguments])
