import os
import sys
import warnings
from argparse import ArgumentParser
from typing import Any

from celery import current_app
from celery.exceptions import SecurityWarning
from django.conf import settings

from apps.core.management.base import PlatformCommand, integer


class Command(PlatformCommand):
    help = "Run agents and workflows, and sweep for lost work."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--concurrency", type=integer(1, 10_000), default=settings.CONCURRENCY, help="Calls at once."
        )
        parser.add_argument("--health-port", type=integer(1, 65535), help="Answer 200 on this port while taking work.")

    def handle(self, *, concurrency: int, health_port: int | None, **_: Any) -> None:
        os.environ["C_FORCE_ROOT"] = "1"  # Celery's warning is about pickled messages, and these are JSON
        warnings.simplefilter("ignore", SecurityWarning)
        worker = current_app.Worker(concurrency=concurrency, health_port=health_port, quiet=True)
        worker.start()
        if worker.exitcode:
            sys.exit(worker.exitcode)
