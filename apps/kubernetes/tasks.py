"""This module offers the sync job as a Celery task, for a worker that has been given a cluster."""

import logging
from importlib import import_module

from celery import shared_task
from django.db import connection

logger = logging.getLogger(__name__)


@shared_task(name="ctxmesh.sync_policies")
def sync_policies() -> None:
    job = import_module("apps.kubernetes.job")  # most workers never need the slow import of `kubernetes`
    try:
        for report in job.sync(job.Scope.from_settings()):
            for complaint in report.complaints():
                logger.warning("%s", complaint)
    finally:
        connection.close()
