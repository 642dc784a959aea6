"""Bring the database up to date. Any number may run at once."""

import click
from django.core.management import execute_from_command_line
from django.db import connection


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    # The lock is the session's, so it ends with this process, however that ends.
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtext('ctxmesh migrate'))")
    execute_from_command_line(["ctxmesh", "migrate", *arguments])
