"""The health check of the API."""

from typing import Literal

from django.db import connection
from rest_framework.request import Request

from apps.core import redis
from apps.core.api import PublicView
from apps.core.openapi import documented
from apps.core.postgres import base as postgres
from ctxmesh.jsontext import Json
from ctxmesh.shapes import Shape


class Report(Shape):
    status: Literal["ok", "degraded"]
    """`degraded`: runs are accepted, and start once Redis and a worker are there."""
    redis: bool
    """Whether Redis takes writes."""
    workers: int
    """How many are taking work."""


class Health(PublicView):
    @documented("getHealth", returns=Report, tag="platform")
    def get(self, request: Request) -> Json:
        """200 while the API can accept runs, which takes only a writable PostgreSQL. Otherwise 503."""
        postgres.current().require_writable()
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM runs_worker WHERE lease_ends_at > now() AND slots > 0")
            [(workers,)] = cursor.fetchall()
        has_redis = redis.takes_writes()
        return {"status": "ok" if has_redis and workers else "degraded", "redis": has_redis, "workers": workers}
