"""This module sends a generator's reply while it is being written."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ctxmesh import ndjson
from ctxmesh.failures import FailureType
from ctxmesh.wire import AgentReply

_HEADERS = [(b"content-type", ndjson.MEDIA_TYPE.encode()), (b"x-accel-buffering", b"no")]
_TOO_LATE = AgentReply.failure(FailureType.AGENT_ERROR, "An agent cannot give Later() once it has yielded text.")


class StreamedResponse(Response):
    """A response that turns into a stream at its first delta. Until then it can still have any status.

    Starlette's own sends its status first. `respond` is given the function that sends a delta, and runs in one task,
    as the cancel scopes inside agent frameworks require. It is cancelled when the caller hangs up.
    """

    def __init__(self, respond: Callable[[ndjson.OnDelta], Coroutine[Any, Any, Response]]) -> None:
        self._respond = respond
        self._has_begun = self._is_abandoned = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def on_delta(text: str) -> None:
            if self._is_abandoned:  # this is how a generator on a thread hears of it
                raise asyncio.CancelledError
            if text:
                await self._send(send, ndjson.delta(text), more=True)

        responding = asyncio.create_task(self._respond(on_delta))
        hanging_up = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([responding, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._is_abandoned = responding.cancel()
            hanging_up.cancel()
        if self._is_abandoned:
            await asyncio.wait([responding])
        elif self._has_begun:
            await self._send(send, _last_line(responding.result()), more=False)
        else:
            await responding.result()(scope, receive, send)

    async def _send(self, send: Send, body: bytes, more: bool) -> None:
        if not self._has_begun:
            self._has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        await send({"type": "http.response.body", "body": body, "more_body": more})


def _last_line(response: Response) -> bytes:
    if response.status_code == 202:
        return ndjson.line(_TOO_LATE.as_json())
    # A busy agent's body is its usage, or nothing. Neither is a reply, so the call is delivered again.
    return bytes(response.body) + b"\n"


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
