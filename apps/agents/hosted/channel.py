"""This is the only way from a vendor's library to the network: by the outbound policy, and with our own headers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping

import httpx2

from apps.agents import egress
from ctxmesh import jsontext, limits

MAX_STREAM_BYTES = 16 * limits.PAYLOAD_BYTES
"""A stream wraps each token in some hundred bytes."""
_SLICE_BYTES = 16 * 1024
"""The libraries parse on the event loop, so other calls get their turn after this much of a burst."""
_LIBRARY_HEADERS = ("accept", "content-type", "anthropic-version", "anthropic-beta")
"""The libraries add others from environment variables, and a manifest must not reach the environment."""


class Channel(httpx2.AsyncBaseTransport):
    """The requests of one turn to one provider."""

    def __init__(self, api_base: str | None, headers: Mapping[str, str]) -> None:
        self.status: int | None = None
        """That of the latest response."""
        self.is_web_page = False
        self.on_data: Callable[[], None] = lambda: None
        """It is called as events arrive, but not for the comments that only keep a connection open."""
        self._query = httpx2.URL(api_base or "").query
        self._headers = headers
        self._egress = egress.client(max_bytes=MAX_STREAM_BYTES)

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self, timeout=None, trust_env=False)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = httpx2.Headers({name: request.headers[name] for name in _LIBRARY_HEADERS if name in request.headers})
        for name, value in self._headers.items():
            is_list = name.lower() == "anthropic-beta" and name in headers
            headers[name] = f"{headers[name]},{value}" if is_list else value
        url = request.url.copy_with(query=b"&".join(filter(None, [self._query, request.url.query])) or None)
        outgoing = httpx2.Request(request.method, url, headers=headers, content=await request.aread())
        response = await self._egress.send(outgoing, stream=True)
        self.status = response.status_code
        media_type = response.headers.get("Content-Type", "")
        self.is_web_page = response.is_success and "text/html" in media_type
        if response.is_success and "application/json" in media_type and url.path.endswith("/chat/completions"):
            return httpx2.Response(200, content=_as_stream(await response.aread()))
        response.headers.pop("Location", None)  # or a library might follow it
        return httpx2.Response(response.status_code, headers=response.headers, stream=_Watched(response, self.on_data))


class _Watched(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, on_data: Callable[[], None]) -> None:
        self._response, self._on_data = response, on_data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._response.aiter_raw():
            if b"data:" in piece:
                self._on_data()
            for start in range(0, len(piece), _SLICE_BYTES):
                yield piece[start : start + _SLICE_BYTES]
                await asyncio.sleep(0)

    async def aclose(self) -> None:
        await self._response.aclose()


def _as_stream(body: bytes) -> bytes:
    """Return a whole chat completion, from a gateway that does not stream, as a stream of one chunk."""
    completion = jsontext.loads(body)
    for choice in completion.get("choices") or ():
        delta = choice["delta"] = choice.pop("message", None) or {}
        for index, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = index
    return b"data: " + jsontext.dumps(completion) + b"\n\n"
