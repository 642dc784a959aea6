"""This module talks to a hosted agent's MCP servers.

Each use is a session of its own, since the next may be on another worker.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, ContentBlock, EmbeddedResource, ResourceLink, TextContent, TextResourceContents

from apps.accounts import keys
from apps.agents import egress, run_tokens
from apps.agents.hosted import prompt
from ctxmesh import limits
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import MAX_NAME_LENGTH, Result, error_result
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json

MAX_TOOL_PAGES = 100
MAX_QUOTE_LENGTH = 500


class Unavailable(Exception):
    """An MCP server could not be used. The message is a sentence that is safe to store."""


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    token: str = field(repr=False)
    headers: dict[str, str]

    async def list_tools(self) -> list[Json]:
        tools: list[Json] = []
        async with self._session() as session:
            cursor = None
            for _ in range(MAX_TOOL_PAGES):
                page = await session.list_tools(cursor=cursor)
                tools += [
                    {"name": each.name, "description": each.description or "", "parameters": each.input_schema}
                    for each in page.tools
                    if len(each.name) <= MAX_NAME_LENGTH
                ]
                if not (cursor := page.next_cursor):
                    return tools
        raise Unavailable(f"The MCP server {self.name!r} lists more than {MAX_TOOL_PAGES} pages of tools.")

    async def call_tool(self, name: str, arguments: dict[str, Json]) -> Result:
        async with self._session() as session:
            result = await session.call_tool(name, prompt.well_formed(arguments))
        content = _content(result)
        return (
            error_result(FailureType.TOOL_ERROR, content) if result.is_error else Result(content=content, isError=False)
        )

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[mcp.Client]:
        try:
            async with egress.client({**self.headers, "Authorization": f"Bearer {self.token}"}) as http:
                transport = streamable_http_client(self.url, http_client=http, max_sse_event_size=limits.PAYLOAD_BYTES)
                async with mcp.Client(transport, cache=None, validate_tool_results=False) as session:
                    yield session
        except Exception as error:  # the library raises many kinds, singly and in groups
            reason = _reason(error).replace(self.token, "…")[:MAX_QUOTE_LENGTH]
            raise Unavailable(f"The MCP server {self.name!r} {reason}.") from None


def of(call: Invocation) -> list[Server]:
    """Return the agent's servers, each with a token for it alone. Without the `call` claim, that opens nothing here."""
    claims = {name: value for name, value in run_tokens.claims(call).items() if name != "call"}
    headers = {"Idempotency-Key": call.key, "traceparent": call.run.traceparent}
    listed = call.spec.model.mcp_servers if call.spec.model else []
    return [Server(each.name, each.url, keys.sign({**claims, "aud": each.url}), headers) for each in listed]


def _reason(error: BaseException) -> str:
    if undelivered := egress.undelivered(error):
        return str(undelivered)
    if isinstance(error, BaseExceptionGroup):
        return _reason(error.exceptions[0])
    if isinstance(error, mcp.MCPError):
        return f"failed: {error.message.rstrip('.')}"
    return f"did not answer as an MCP server does ({type(error).__name__})"


def _content(result: CallToolResult) -> Json:
    return "\n".join(map(_as_text, result.content)) or result.structured_content or ""


def _as_text(block: ContentBlock) -> str:
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink(uri=uri):
            return str(uri)
    return f"({block.type} left out)"
