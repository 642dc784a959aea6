"""Bounds on a request's line and headers, which uvicorn's fast parser would collect without end."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 1024
MAX_HEAD_SECONDS = 30


class BoundedHttpProtocol(HttpToolsProtocol):
    """Closes a connection whose request has not come to the end of its headers within those bounds."""

    _head_bytes: int | None = None
    """How much of an unfinished head has come. It is None while no head is under way."""
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limit_time()

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._end_head()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            self._limit_time()
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
        elif self.cycle and self.cycle.response_complete:  # a blank line begins nothing, but ends uvicorn's own timer
            self._limit_time()

    def _limit_time(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(MAX_HEAD_SECONDS, self.transport.close)

    def _end_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_bytes = self._head_timer = None
