"""Reading a request's body, within bounds on time and on memory.

A small body is read for anyone. One that is larger is read only once its sender is known, and waits for its turn
among theirs and among everyone's. While it waits nothing is read, so the rest of it stays with the sender.
"""

import asyncio
import io
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.core.handlers.asgi import ASGIRequest
from django.utils.module_loading import import_string

from apps.core import connections
from ctxmesh import limits
from ctxmesh.errors import Refusal

Receive = Callable[[], Awaitable[Mapping[str, Any]]]

MAX_UPLOAD_SECONDS = 60
MAX_ANONYMOUS_BYTES = 64 * 1024
MAX_ANONYMOUS_UPLOADS = 256
MAX_UPLOADS, MAX_UPLOADS_PER_SENDER = 32, 8
MAX_QUEUED_PER_SENDER = 256


class HungUp(Exception):
    """The client went away before its body was whole."""


class Uploads:
    """The bodies that one process holds. Use it on the event loop only."""

    def __init__(self) -> None:
        self._anonymous = 0
        self._everyone = asyncio.Semaphore(MAX_UPLOADS)
        self._senders: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._queued: Counter[str] = Counter()

    async def read(self, scope: Mapping[str, Any], receive: Receive, holding: AsyncExitStack) -> bytes:
        """Return the whole body, or refuse it. A large one keeps its turn until `holding` is closed."""
        try:
            async with asyncio.timeout(MAX_UPLOAD_SECONDS):
                body = bytearray()
                if await _read_chunk(receive, body) and await self._read_anonymously(receive, body):
                    sender = await connections.off_loop(lambda: _sender_of(scope))
                    await holding.enter_async_context(self._turn(sender))
                    while await _read_chunk(receive, body):
                        pass
                return bytes(body)
        except TimeoutError:
            message = f"The request's body did not arrive within {MAX_UPLOAD_SECONDS} s."
            raise Refusal(408, "request_timeout", message) from None

    async def _read_anonymously(self, receive: Receive, body: bytearray) -> bool:
        """Read as much as anyone may send, and tell whether there is more."""
        if self._anonymous >= MAX_ANONYMOUS_UPLOADS:
            return True  # not refused, or strangers could shut out those who have a token
        self._anonymous += 1
        try:
            while len(body) <= MAX_ANONYMOUS_BYTES:
                if not await _read_chunk(receive, body):
                    return False
            return True
        finally:
            self._anonymous -= 1

    @asynccontextmanager
    async def _turn(self, sender: str) -> AsyncIterator[None]:
        if self._queued[sender] >= MAX_QUEUED_PER_SENDER:
            message = f"{MAX_QUEUED_PER_SENDER} of your large requests are under way. Try again shortly."
            raise Refusal(429, "rate_limited", message, retry_after=1)
        self._queued[sender] += 1
        try:
            async with self._senders.setdefault(sender, asyncio.Semaphore(MAX_UPLOADS_PER_SENDER)), self._everyone:
                yield
        finally:
            self._queued -= Counter([sender])  # which also drops a count of zero


uploads = Uploads()


def request_of(scope: Mapping[str, Any], body: bytes = b"") -> ASGIRequest:
    try:
        return ASGIRequest(scope, io.BytesIO(body))
    except (ValueError, LookupError):
        raise Refusal(400, "bad_request", "The request's query or its Content-Type cannot be decoded.") from None


async def _read_chunk(receive: Receive, body: bytearray) -> bool:
    """Add the next chunk to the body, and tell whether there is more."""
    message = await receive()
    if message["type"] != "http.request":
        raise HungUp
    body += message["body"]
    if len(body) > limits.PAYLOAD_BYTES:
        raise RequestDataTooBig
    return bool(message.get("more_body"))


def _sender_of(scope: Mapping[str, Any]) -> str:
    sender: str = import_string(settings.UPLOAD_AUTHENTICATOR)(request_of(scope))
    return sender
