"""This module is the HTTP client for calling agents, under the outbound policy.

Workers, launchers and the API share it.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError
from yarl import URL

from ctxmesh import limits, ndjson, outbound
from ctxmesh.outbound import Network, Proxy

LOOKUP_SECONDS = 2
LOOKUP_CACHE_SECONDS = 10
KEEPALIVE_IDLE_SECONDS, KEEPALIVE_INTERVAL_SECONDS, KEEPALIVE_PROBES = 10, 5, 3

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)  # a host that has vanished refuses nothing
if sys.platform == "darwin":
    _TCP_KEEPIDLE = socket.TCP_KEEPALIVE
else:
    _TCP_KEEPIDLE = socket.TCP_KEEPIDLE
_dialling_proxy = ContextVar("dialling_proxy", default=False)


class TooLarge(Exception):
    """A body is larger than its limit."""


def connector(denied: Sequence[Network]) -> aiohttp.TCPConnector:
    """Return a connector that dials no address in `denied`, whatever name it goes by."""

    def open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        if not _dialling_proxy.get():  # the operator chose it, and it may well stand in a denied network
            outbound.check_address(str(host), denied)
        return _with_keepalives(socket.socket(family, kind, protocol))

    # Idle connections are dropped sooner than servers drop them, or a call could meet one that is closing.
    return aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=open_socket)


def _with_keepalives(connection: socket.socket) -> socket.socket:
    """Have the kernel find out when the other host has vanished. A call would otherwise wait for its whole timeout."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE_PROBES)
    return connection


def session(denied: Sequence[Network], *, direct: bool = False) -> aiohttp.ClientSession:
    """Return a session that goes through CTXMESH_OUTBOUND_PROXY, unless `direct`.

    It has no timeout, since each call has its own.
    """
    proxy = None if direct else Proxy.from_environment()
    return aiohttp.ClientSession(
        connector=connector(denied),
        middlewares=[_Proxying(proxy, denied)] if proxy else [],
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "ctxmesh"},
        timeout=aiohttp.ClientTimeout(),
        max_field_size=32 * 1024,
    )


class _Proxying:
    """A middleware that sends a request through the proxy.

    The proxy is then the one to dial, so the policy is applied beforehand.
    """

    def __init__(self, proxy: Proxy, denied: Sequence[Network]) -> None:
        self._proxy, self._denied = proxy, denied
        self._lookup = lru_cache(1024)(lambda host, _period: asyncio.ensure_future(_addresses(host)))

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        proxy = self._proxy
        if proxy.skips_name(request.host):
            return await send(request)
        addresses = await asyncio.shield(self._lookup(request.host, time.monotonic() // LOOKUP_CACHE_SECONDS))
        if addresses and all(map(proxy.skips_address, addresses)):
            return await send(request)
        try:
            for address in addresses:
                outbound.check_address(address, self._denied)
        except outbound.DeniedAddress as denial:
            raise aiohttp.ClientConnectorError(request.connection_key, denial) from denial
        return await self._through_proxy(request, send)

    async def _through_proxy(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Send the request by the proxy.

        Errors are made anew, because aiohttp's carry the request's headers, and so the password.
        """
        proxy = self._proxy
        request.update_proxy(URL(proxy.url), None, dict(proxy.headers))
        if not request.is_ssl():  # with TLS they go with the CONNECT, and the target must not see them
            request.headers.update(proxy.headers)
        token = _dialling_proxy.set(True)
        try:
            response = await send(request)
            if response.status != 407:
                return response
            response.close()
            problem = "answered 407"
        except aiohttp.ClientHttpProxyError as error:
            problem = f"answered {error.status}"
        except aiohttp.ClientProxyConnectionError as error:
            problem = f"cannot be reached: {error.os_error}"
        except aiohttp.ClientResponseError:
            raise aiohttp.ServerDisconnectedError(f"No HTTP reply came through the proxy {proxy.url}") from None
        finally:
            _dialling_proxy.reset(token)
        raise aiohttp.ClientProxyConnectionError(request.connection_key, OSError(f"the proxy {proxy.url} {problem}"))


async def _addresses(host: str) -> list[str]:
    """Resolve a host, or return nothing if only the proxy can. An address in any spelling needs no name server."""
    host = host.rstrip(".")
    try:
        found = socket.getaddrinfo(host.partition("%")[0], None, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except (OSError, UnicodeError):
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return []
    return [str(address[0]) for *_, address in found]


def invoke_url(endpoint: str) -> URL:
    url = URL(endpoint)
    return url.with_path(f"{url.raw_path.rstrip('/')}/invoke", encoded=True, keep_query=True)


async def read(stream: aiohttp.StreamReader, max_bytes: int) -> bytes:
    """Read a whole body. Raise `TooLarge` as soon as it is past `max_bytes`."""
    content = bytearray()
    async for chunk in stream.iter_any():
        content += chunk
        if len(content) > max_bytes:
            raise TooLarge
    return bytes(content)


@dataclass(frozen=True)
class HttpReply:
    status: int
    content: bytes
    retry_after: str | None = None


class NoReply(Exception):
    """A call that brought no whole HTTP reply. The message quotes nothing that was sent or received."""

    def __init__(self, message: str, is_transient: bool) -> None:
        super().__init__(message)
        self.message, self.is_transient = message, is_transient


async def post(
    session: aiohttp.ClientSession,
    agent: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes,
    on_delta: ndjson.OnDelta = ndjson.discard,
) -> HttpReply:
    """Post a body to an agent and return its whole reply, or raise `NoReply`.

    If the agent streams, its text goes to `on_delta` as it comes, and the reply is the stream's last line.
    """
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT) as response:
            if response.status == 200 and response.content_type == ndjson.MEDIA_TYPE:
                content = await ndjson.read(response.content.iter_any(), on_delta)
                if ndjson.is_only_usage(content):
                    return HttpReply(503, content, None)
            else:
                content = await read(response.content, limits.PAYLOAD_BYTES)
    except ndjson.Unfinished:
        raise NoReply(f"The stream of {agent} ended without a reply as its last line.", is_transient=True) from None
    except ndjson.Malformed as error:
        raise NoReply(f"The reply of {agent} {error}.", is_transient=False) from None
    except TooLarge:
        limit = limits.in_words(limits.PAYLOAD_BYTES)
        raise NoReply(f"The reply of {agent} is larger than the limit of {limit}.", is_transient=False) from None
    except aiohttp.ClientConnectorError as error:
        message = f"Cannot connect to {agent} at {url.origin()}: {error.os_error}"
        raise NoReply(message, is_transient(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        if isinstance(error.__cause__, ContentEncodingError):
            raise NoReply(f"The reply of {agent} is not encoded as its headers say.", is_transient=False) from None
        # Not the error's own text, which can quote the request's headers.
        message = f"{agent} gave no complete HTTP reply ({type(error).__name__})."
        raise NoReply(message, is_transient(error)) from None
    return HttpReply(response.status, content, response.headers.get("Retry-After"))


def is_transient(error: BaseException) -> bool:
    """Tell whether an error of the HTTP client means no connection, or one that closed before a whole reply."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return False
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    lost = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | OSError)
    return lost and not isinstance(error, outbound.DeniedAddress)
