"""The Celery application. `celery -A ctxmesh_project worker` finds it here."""

import os

import click
from celery import Celery, signals
from django.apps import apps
from django.conf import settings
from django.utils.functional import SimpleLazyObject

from apps.core.management.base import exiting_on_error, set_up_django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctxmesh_project.settings")


def _read_settings() -> object:
    """Return Django's settings. Celery's own command would report a bad one with a traceback."""
    with exiting_on_error():
        _ = settings.INSTALLED_APPS
    return settings


# No fixups: Celery's Django fixup manages connections around each task, and the engine borrows them more briefly.
app = Celery("ctxmesh", fixups=[])
app.config_from_object(SimpleLazyObject(_read_settings), namespace="CELERY")
app.set_default()
app.user_options["worker"].add(click.Option(["--health-port"], type=int, help="Answer 200 here while taking work."))


@signals.import_modules.connect
def _set_up_django(**_: object) -> None:
    set_up_django()


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """Do nothing: Celery sets up no logging of its own while this signal has a receiver."""


app.autodiscover_tasks(lambda: [config.name for config in apps.get_app_configs()])
