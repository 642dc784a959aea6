"""How the API stops. It takes no new connection, and closes those that are left after a short grace.

Event streams and `?wait` do not end by themselves, and their clients resume at another server. A response that cannot
be had again elsewhere asks for more time with `wait_for`.
"""

import asyncio
import socket
import time
from typing import Any, cast

import uvicorn
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

GRACE_SECONDS = 5
_DEADLINE = "ctxmesh.drain_deadline"


def wait_for(request: HttpRequest, until: float) -> None:
    """Have a server that is stopping wait for this request's response, which is due by the Unix time `until`."""
    if isinstance(request, ASGIRequest):
        cast(dict[str, Any], request.scope)[_DEADLINE] = until


class DrainingServer(uvicorn.Server):
    """A server whose time limit for stopping is each connection's own, where uvicorn has one for all."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        began = time.time()
        stopping = asyncio.create_task(super().shutdown(sockets))
        while not stopping.done():
            for connection in list(self.server_state.connections):
                scope = getattr(connection, "scope", None) or {}
                if time.time() > max(began, scope.get(_DEADLINE, 0)) + GRACE_SECONDS:
                    connection.transport.abort()  # its handler sees a client that has hung up
            await asyncio.wait([stopping], timeout=0.1)
        await stopping
