from django.apps import AppConfig

from ctxmesh_project import celery  # noqa: F401


class ProjectConfig(AppConfig):
    """Installed so that every process which sets Django up can send to the broker."""

    name = "ctxmesh_project"
