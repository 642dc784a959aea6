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
app.set_default()
app.user_options["worker"].add(click.Option(["--health-port"], type=int, help="Answer 200 here while taking work."))


@app.add_defaults
def _celery_settings() -> dict[str, object]:
    """Return Django's `CELERY_` settings as a dict. Celery looks up dozens for each message, and most are unset."""
    with exiting_on_error():
        names = [name for name in dir(settings) if name.startswith("CELERY_")]
    return {name.removeprefix("CELERY_").lower(): getattr(settings, name) for name in names}


@signals.import_modules.connect
def _set_up_django(**_: object) -> None:
    set_up_django()


@signals.setup_logging.connect
def _keep_djangos_logging(**_: object) -> None:
    """Do nothing: Celery sets up no logging of its own while this signal has a receiver."""


app.autodiscover_tasks(lambda: [config.name for config in apps.get_app_configs()])
