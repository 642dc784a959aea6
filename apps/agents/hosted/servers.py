"""This module talks to one of a hosted agent's MCP servers.

No connection outlasts a call. The session's id is stored with the run, so whichever worker makes the next call takes
the session up again.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from uuid import uuid4

import httpx2
import mcp
from mcp.client import ClientMiddleware
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.types import (
    INVALID_PARAMS,
    CallToolResult,
    Implementation,
    InitializeResult,
    PaginatedRequestParams,
    ServerCapabilities,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from apps.agents import egress
from apps.agents.hosted.listing import Listing
from ctxmesh import limits, redaction
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.replies import McpSession, Outage
from ctxmesh.jsontext import Json
from ctxmesh.redaction import MAX_QUOTE_LENGTH
from ctxmesh.specs.agent import McpServer

T = TypeVar("T")
Connection = mcp.Client | mcp.ClientSession

MAX_TOOL_PAGES = 100
END_SESSION_SECONDS = 10


class ServerError(Exception):
    """An MCP server could not be used. The message is a sentence that is safe to store."""

    def __init__(self, message: str, outage: Outage | None = None, may_have_lost_session: bool = False) -> None:
        super().__init__(message)
        self.outage, self.may_have_lost_session = outage, may_have_lost_session


class Server:
    """An MCP server, with the headers for one call of a run and the session that the run has there."""

    def __init__(self, spec: McpServer, credential: str, headers: Mapping[str, str], session: McpSession | None):
        self.spec, self.session = spec, session
        self.has_lost_session = False
        self._credential, self._headers = credential, headers
        self._response: httpx2.Response | None = None

    async def list_tools(self) -> Listing:
        listing = Listing()

        async def read_pages(connection: Connection) -> bool:
            session, cursor = connection.session if isinstance(connection, mcp.Client) else connection, None
            for _ in range(MAX_TOOL_PAGES):
                page = await session.list_tools(params=PaginatedRequestParams(cursor=cursor))
                if not (cursor := page.next_cursor):
                    return True
            return False

        if not await self._in_session(read_pages, listing):
            raise ServerError(f"The MCP server {self.spec.name!r} lists more than {MAX_TOOL_PAGES} pages of tools.")
        return listing

    async def call_tool(self, name: str, arguments: dict[str, Json]) -> CallToolResult:
        return await self._in_session(lambda connection: connection.call_tool(name, arguments), Listing())

    async def end_session(self) -> None:
        """Tell the server that the run needs its session no more. One that misses this lets the session expire."""
        if self.session and self.session["id"]:
            with suppress(httpx2.HTTPError, TimeoutError):
                async with asyncio.timeout(END_SESSION_SECONDS), self._http() as http:
                    await http.delete(self.spec.url, headers={"MCP-Protocol-Version": self.session["version"]})

    def without_credential(self, value: Json) -> Json:
        return redaction.without(self._credential, value)

    async def _in_session(self, request: Callable[[Connection], Awaitable[T]], listing: Listing) -> T:
        resumed = self.session
        try:
            return await self._send(request, listing)
        except ServerError as error:
            if not (resumed and error.may_have_lost_session):
                raise
        # The server refused the request before it acted on it, so it is safe to send again.
        self.has_lost_session, self.session = resumed["id"] is not None, None
        return await self._send(request, listing)

    async def _send(self, request: Callable[[Connection], Awaitable[T]], listing: Listing) -> T:
        self._response, session_id = None, None

        async def note(response: httpx2.Response) -> None:
            nonlocal session_id
            if response.request.method == "POST":
                self._response, session_id = response, session_id or response.headers.get(MCP_SESSION_ID)

        try:
            async with self._http() as http:
                http.event_hooks["response"].append(note)
                async with self._connected(http, [listing.sift]) as connection:
                    self.session = self.session or McpSession(id=session_id, version=str(connection.protocol_version))
                    result = await request(connection)
        except Exception as error:  # the library raises many kinds, singly and in groups
            raise self._explain(error) from None
        return result

    def _http(self) -> httpx2.AsyncClient:
        session_id = self.session and self.session["id"]
        return egress.client({**self._headers, MCP_SESSION_ID: session_id} if session_id else self._headers)

    @asynccontextmanager
    async def _connected(
        self, http: httpx2.AsyncClient, middleware: Sequence[ClientMiddleware]
    ) -> AsyncIterator[Connection]:
        transport = streamable_http_client(
            self.spec.url,
            http_client=http,
            terminate_on_close=False,
            max_sse_event_size=limits.PAYLOAD_BYTES,
            keep_open_on_network_error=True,  # so that the error of a broken stream names its cause
        )
        options: dict[str, Any] = {"middleware": middleware, "validate_tool_results": False}
        version = self.session["version"] if self.session else "auto"
        if version in ("auto", *MODERN_PROTOCOL_VERSIONS):  # a modern version has no handshake to skip
            async with mcp.Client(transport, mode=version, cache=None, **options) as client:
                yield client
            return
        async with transport as streams, mcp.ClientSession(dispatcher=_UniqueIds(*streams), **options) as session:
            info = Implementation(name=self.spec.name, version="")
            session.adopt(
                InitializeResult(protocol_version=version, capabilities=ServerCapabilities(), server_info=info)
            )
            yield session

    def _explain(self, error: BaseException) -> ServerError:
        undelivered, response = egress.undelivered(error), self._response
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        status = response.status_code if response else 200
        outage, is_refused = None, False
        if undelivered:
            reason, outage = str(undelivered), Outage("") if undelivered.is_transient else None
        elif response and status >= 300:
            reason = f"answered with the HTTP status {status}{self._advice(status, error)}"
            outage = replies.outage(status, "", response.headers.get("Retry-After"))
            # The protocol says 404 for a session that has gone, and many servers say 400.
            is_refused = status in (400, 404) and getattr(error, "code", None) != INVALID_PARAMS
        elif isinstance(error, ConnectionClosedError):
            reason, outage = "closed its stream before it had answered", Outage("")
        elif isinstance(error, mcp.MCPError):
            reason = f"failed: {error.message.rstrip('.')}"
        else:
            reason = f"did not answer as an MCP server does ({type(error).__name__})"
        message = f"The MCP server {self.spec.name!r} {self.without_credential(reason)[:MAX_QUOTE_LENGTH]}."
        return ServerError(message, outage, is_refused)

    def _advice(self, status: int, error: BaseException) -> str:
        if status in (401, 403):
            return ". Check its secretRef and header" if self.spec.secret_ref else ". If it needs a key, set secretRef"
        if status in (404, 405) or status < 400:
            return ". Its url should be the address of its streamable HTTP transport, which often ends in /mcp"
        if isinstance(error, mcp.MCPError) and error.message != "Server returned an error response":
            return f": {error.message.rstrip('.')}"
        return ""


class _UniqueIds(JSONRPCDispatcher[Any]):
    """Gives requests ids that no earlier connection of the session has used.

    The library counts from 1, and a server would send an abandoned call's late result to the next request of its id.
    """

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None, **rest: Any
    ) -> dict[str, Any]:
        return await super().send_raw_request(method, params, {**(opts or {}), "request_id": uuid4().hex}, **rest)
