"""This module holds the waiting that a client does, in two forms, so that the client's methods are written only once.

The methods are coroutines. Over `AsyncTransport` they need an event loop. Over `BlockingTransport` nothing in them
ever suspends, so `finish` and `iterate` can run them in the caller's thread, with or without a loop in it.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol, TypeVar, cast

import httpx

T = TypeVar("T")

Streamed = tuple[httpx.Response, AsyncIterator[bytes]]
"""A response and its body. The body of one that is not a success has been read already."""


class Transport(Protocol):
    """All the ways in which a client waits."""

    def __init__(self, **options: Any) -> None: ...

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response: ...

    def stream(self, url: str, headers: dict[str, str]) -> AbstractAsyncContextManager[Streamed]: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class AsyncTransport:
    """A transport that waits on the event loop."""

    def __init__(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        return await self._http.request(method, url, **options)

    @asynccontextmanager
    async def stream(self, url: str, headers: dict[str, str]) -> AsyncIterator[Streamed]:
        async with self._http.stream("GET", url, headers=headers) as response:
            if not response.is_success:
                await response.aread()
            yield response, response.aiter_bytes()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self._http.aclose()


class BlockingTransport:
    """A transport that waits by blocking its thread."""

    def __init__(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    async def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        return self._http.request(method, url, **options)

    @asynccontextmanager
    async def stream(self, url: str, headers: dict[str, str]) -> AsyncIterator[Streamed]:
        with self._http.stream("GET", url, headers=headers) as response:
            if not response.is_success:
                response.read()
            yield response, _chunks(response)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self._http.close()


async def _chunks(response: httpx.Response) -> AsyncIterator[bytes]:
    for chunk in response.iter_bytes():
        yield chunk


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("A client's method may wait only through its transport.")


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Yield the items of an asynchronous generator that never suspends."""
    try:
        while True:
            yield finish(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())
