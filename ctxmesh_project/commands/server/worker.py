"""Run agents and workflows, and sweep for lost work."""

import logging
import os
import warnings

import click
from celery.exceptions import SecurityWarning
from django.conf import settings

from apps.runs.worker import process
from apps.telemetry.process import counting, exporting_spans
from ctxmesh_project.celery import app
from ctxmesh_project.commands.server import require_secret_key

logger = logging.getLogger("ctxmesh.ready")


@click.command(help=__doc__)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=settings.CONCURRENCY, help="Calls at once.")
@click.option("--health-port", type=click.IntRange(1, 65535), help="Answer 200 on this port while taking work.")
def command(concurrency: int, health_port: int | None) -> None:
    require_secret_key()
    os.environ["C_FORCE_ROOT"] = "1"  # Celery's warning is about pickled messages, and these are JSON
    warnings.simplefilter("ignore", SecurityWarning)
    with counting(), exporting_spans():
        if not process.work(app, concurrency, health_port, lambda: logger.info("Worker ready: %d slots.", concurrency)):
            raise click.ClickException("The worker stopped without being told to. Its log has the cause.")
