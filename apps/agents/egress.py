"""This module gives the `openai`, `mcp` and `a2a` libraries an HTTP client that is held to the outbound policy.

They take an httpx2 client. Its requests travel by aiohttp, which lets the policy see each address as it is dialled.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager

import aiohttp
import httpx2
from yarl import URL

from apps.agents import http
from ctxmesh import dialing, limits

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)

# These describe one connection's bytes, which aiohttp frames and decodes by itself.
_FRAMING = {b"accept-encoding", b"connection", b"content-encoding", b"content-length", b"host", b"transfer-encoding"}


class Undelivered(httpx2.TransportError):
    """A request got no complete reply.

    Its message completes "The server …". It quotes no header, so it is safe to store.
    """

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


def client(headers: Mapping[str, str] | None = None, max_bytes: int = limits.PAYLOAD_BYTES) -> httpx2.AsyncClient:
    """Return a new client, which is cheap enough to make for each call.

    It follows no redirect, and has no deadline of its own.
    """
    return httpx2.AsyncClient(transport=_Transport(max_bytes), headers=headers, timeout=None, trust_env=False)


def undelivered(error: BaseException | None) -> Undelivered | None:
    """Return the failure of this client that lies behind a library's own exception, if one does."""
    if error is None or isinstance(error, Undelivered):
        return error
    behind = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(filter(None, map(undelivered, behind)), None)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = [(key.decode(), value.decode()) for key, value in request.headers.raw if key.lower() not in _FRAMING]
        url, body = URL(str(request.url), encoded=True), await request.aread() or None
        with _explained():
            response = await http.session().request(
                request.method, url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            )
        return httpx2.Response(
            response.status,
            headers=[(key, value) for key, value in response.raw_headers if key.lower() not in _FRAMING],
            stream=_Body(response, self._max_bytes),
        )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, max_bytes: int) -> None:
        self._response, self._max_bytes = response, max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        with _explained():
            async for chunk in self._response.content.iter_any():
                if (size := size + len(chunk)) > self._max_bytes:
                    raise Undelivered(f"sent more than the limit of {limits.in_words(self._max_bytes)}")
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise Undelivered(f"cannot be reached: {error.os_error}", dialing.is_transient(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Undelivered(
            f"gave no complete HTTP reply ({type(error).__name__})", dialing.is_transient(error)
        ) from None
