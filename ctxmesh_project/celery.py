"""The Celery application. `celery -A ctxmesh_project worker` finds it here."""

import os

import click
from celery import Celery, signals
from django.apps import apps
from django.conf import settings

from apps.core.management.base import exiting_on_error, set_up_django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctxmesh_project.settings")


# No fixups: Celery's Django fixup manages connections around each task, and the engine borrows them more briefly.
app = Celery("ctxmesh", fixups=[])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
app.user_options["worker"].add(click.Option(["--health-port"], type=int, help="Answer 200 here while taking work."))


@app.on_configure.connect
def _read_settings(**_: object) -> None:
    """Read Django's settings before Celery does, which would report a bad one with a traceback."""
    with exiting_on_error():
        settings.INSTALLED_APPS  # noqa: B018


@signals.import_modules.connect
def _set_up_django(**_: object) -> None:
    set_up_django()


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """Do nothing: Celery sets up no logging of its own while this signal has a receiver."""


app.autodiscover_tasks(lambda: [config.name for config in apps.get_app_configs()])
