"""The Django project. It imports the Celery application, so that every process can send to the broker."""

from ctxmesh_project.celery import app as celery_app

__all__ = ["celery_app"]
