from typing import Any

from django.conf import settings
from django.core.checks import Tags
from django.core.management.commands import migrate

from apps.core.management.base import explained
from apps.core.postgres import base as postgres


class Command(migrate.Command):
    help = "Bring the database up to date. Any number may run at once."
    requires_system_checks = (Tags.database,)  # the others import every view

    def execute(self, *args: Any, **options: Any) -> str | None:
        deadlines = settings.DATABASE_DEADLINES
        settings.DATABASE_DEADLINES = False  # on a large table, a migration takes as long as it takes
        try:
            with explained(), postgres.exclusive("ctxmesh migrate"):
                return super().execute(*args, **options)
        finally:
            settings.DATABASE_DEADLINES = deadlines
            database = postgres.current()
            if not database.in_atomic_block:  # a process that carries on must not keep connections with no deadlines
                database.close()
                database.close_pool()
