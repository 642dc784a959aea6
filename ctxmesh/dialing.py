"""Posting to an agent, as the workers and the launchers both do."""

import socket
from collections.abc import Sequence

import aiohttp
from yarl import URL

from ctxmesh import outbound
from ctxmesh.outbound import Network


class TooLarge(Exception):
    pass


def connector(denied: Sequence[Network]) -> aiohttp.TCPConnector:
    """Connections that dial no address in `denied`, whatever name it goes by."""

    def open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        outbound.check_address(str(host), denied)
        return socket.socket(family, kind, protocol)

    # Idle connections are dropped sooner than servers drop them, or a call could meet one that is closing.
    return aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=open_socket)


def session(denied: Sequence[Network]) -> aiohttp.ClientSession:
    """It has no timeout, since each call has a deadline of its own."""
    return aiohttp.ClientSession(
        connector=connector(denied),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "ctxmesh"},
        timeout=aiohttp.ClientTimeout(),
        max_field_size=32 * 1024,
    )


def invoke_url(endpoint: str) -> URL:
    url = URL(endpoint)
    return url.with_path(f"{url.raw_path.rstrip('/')}/invoke", encoded=True, keep_query=True)


async def read(stream: aiohttp.StreamReader, most: int) -> bytes:
    """A whole body. Raises `TooLarge` as soon as it is past `most` bytes."""
    content = bytearray()
    async for chunk in stream.iter_any():
        content += chunk
        if len(content) > most:
            raise TooLarge
    return bytes(content)
