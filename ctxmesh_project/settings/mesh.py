"""Messages between agents."""

from os import environ

REDELIVERY_SECONDS = float(environ.get("CTXMESH_REDELIVERY_SECONDS", 1))
