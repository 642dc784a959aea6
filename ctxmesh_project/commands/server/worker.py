"""Run agents and workflows, and sweep for lost work."""

import os
import warnings

import click
from celery.exceptions import SecurityWarning
from django.conf import settings

from ctxmesh_project.celery import app
from ctxmesh_project.commands.server import require_secret_key


@click.command(help=__doc__)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=settings.CONCURRENCY, help="Calls at once.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Answer 200 on this port while taking work.")
def command(concurrency: int, health_port: int | None) -> None:
    require_secret_key()
    os.environ["C_FORCE_ROOT"] = "1"  # Celery's warning is about pickled messages, and these are JSON
    warnings.simplefilter("ignore", SecurityWarning)
    worker = app.Worker(concurrency=concurrency, health_port=health_port, quiet=True)
    worker.start()
    raise click.exceptions.Exit(worker.exitcode or 0)
