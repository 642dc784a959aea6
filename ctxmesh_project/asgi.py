"""The ASGI application: the API, the admin and the A2A gateway."""

import asyncio
import os
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.urls import get_resolver
from django.utils.module_loading import import_string

from apps.core.management.base import set_up_django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctxmesh_project.settings")
set_up_django()

from apps.core import connections  # noqa: E402
from apps.core.handler import Handler  # noqa: E402
from apps.runs.watcher import watcher  # noqa: E402
from apps.telemetry.process import counting  # noqa: E402

settings.DATABASES["default"]["OPTIONS"]["pool"]["max_size"] += 1  # for the thread of the health check
_django = Handler()


async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] == "lifespan":
        await _lifespan(receive, send)
    elif scope["type"] == "http" and scope["path"].startswith("/a2a/"):
        # The A2A SDK takes a second to import: not at start-up, and not on the event loop.
        gateway = await asyncio.to_thread(import_string, "apps.a2a.server.gateway.application")
        await gateway(scope, receive, send)
    elif scope["type"] == "http" and scope["path"].removesuffix("/") == "/api/health":
        with connections.on_reserved_thread():
            await _django(scope, receive, send)
    else:
        await _django(scope, receive, send)


async def _lifespan(receive: Any, send: Any) -> None:
    """Prepare the process before the server listens, and save its counts once the server has drained."""
    await receive()
    _ = get_resolver().url_patterns  # imports the views, so that no request waits for them
    watcher()  # listens from now on, so that the first reader of live text misses none
    stack = ExitStack()
    stack.enter_context(counting())
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await asyncio.to_thread(stack.close)  # it blocks, which Django does not allow on the event loop
    await send({"type": "lifespan.shutdown.complete"})
