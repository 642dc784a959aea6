"""This module gives a hosted agent its MCP tools: it lists them for each turn, and makes the calls to them."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from mcp.types import CallToolResult, ContentBlock, EmbeddedResource, ResourceLink, TextContent, TextResourceContents

from apps.agents.hosted import sessions
from apps.agents.hosted.content import well_formed
from apps.agents.hosted.listing import Listing
from apps.agents.hosted.servers import Server, ServerError
from apps.agents.hosted.toolbox import Toolbox
from ctxmesh import jsontext
from ctxmesh.engine.agents import tool_names
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Failed, Outage, Reply, Result, ToolCall, ToolOutput, error_result
from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.agent import McpServer

MAX_WARNINGS = 20
"""This bound is for each server."""

TakeTurn = Callable[[Invocation, Toolbox], Awaitable[Reply]]


async def exchange(call: Invocation, servers: Sequence[Server], take_turn: TakeTurn) -> Reply:
    """Make the call, to a tool or else to the model, and return its reply with the sessions that the run now has."""
    try:
        reply = await (_use_tool(call.tool, servers) if call.tool else _ask_model(call, servers, take_turn))
    except asyncio.CancelledError:  # no reply will carry a new session to the run, so nothing else could end it
        sessions.end(each for each in servers if each.session != call.sessions.get(sessions.key(each.spec)))
        raise
    lost = [
        tool_names.warning("session_lost", f"The MCP server {name!r} lost its session. A new one began.", server=name)
        for name in (each.spec.name for each in servers if each.has_lost_session)
    ]
    held = {sessions.key(each.spec): each.session for each in servers}
    return replace(reply, sessions=held, events=[*lost, *reply.events])


# A model's turn


async def _ask_model(call: Invocation, servers: Sequence[Server], take_turn: TakeTurn) -> Reply:
    listed = await asyncio.gather(*map(_list_tools, servers))
    if failures := [each for each in listed if isinstance(each, Reply)]:
        return next((each for each in failures if isinstance(each, Failed)), failures[0])
    listings = [(server.spec, each) for server, each in zip(servers, listed, strict=True) if isinstance(each, Listing)]
    allowed = {spec.name: [tool for name, tool in each.tools.items() if spec.allows(name)] for spec, each in listings}
    policy = call.spec.runtime.tool_policy
    offered = [tool["name"] for tools in (call.tools, *allowed.values()) for tool in tools]
    existing = [name for _, each in listings for name in (*each.tools, *each.malformed)]
    review = await asyncio.to_thread(tool_names.review, policy, offered, existing, allowed.keys())
    if review.error:
        return Failed(review.error, FailureType.PLATFORM_ERROR)
    reply = await take_turn(call, Toolbox(call.tools, allowed, policy.deny))
    if call.turns or isinstance(reply, Outage):  # a run is warned once, with its first answer
        return reply
    warnings = [each for spec, listing in listings for each in islice(_warnings(spec, listing), MAX_WARNINGS)]
    return replace(reply, events=[*review.events, *warnings, *reply.events])


async def _list_tools(server: Server) -> Listing | Reply:
    try:
        return await server.list_tools()
    except ServerError as error:
        return _outage(error) or Failed(str(error), FailureType.TOOL_ERROR)


def _outage(error: ServerError) -> Outage | None:
    return error.outage and replace(error.outage, message=str(error), type=FailureType.TOOL_ERROR)


def _warnings(spec: McpServer, listing: Listing) -> Iterator[tuple[str, Json]]:
    for name in spec.tools or ():
        if name not in listing.tools and name not in listing.malformed:
            message = f"The MCP server {spec.name!r} has no tool {name!r}, which its tools name."
            yield tool_names.warning("unmatched_name", message, server=spec.name, tool=name)
    for name, why in listing.malformed.items():
        if spec.allows(name):
            message = f"The tool {name!r} of the MCP server {spec.name!r} is left out: {why}."
            yield tool_names.warning("malformed_tool", message, server=spec.name, tool=name)


# A tool's call


async def _use_tool(tool: ToolCall, servers: Sequence[Server]) -> Reply:
    if not (servers and servers[0].spec.allows(tool["name"])):
        return ToolOutput(error_result("unknown_tool", f"You no longer have {tool['name']!r}. Use a tool on offer."))
    try:
        result = await servers[0].call_tool(tool["name"], well_formed(tool["arguments"]))
    except ServerError as error:
        return _outage(error) or ToolOutput(error_result(FailureType.TOOL_ERROR, str(error)))
    return ToolOutput(await asyncio.to_thread(_read, result, servers[0]))


def _read(result: CallToolResult, server: Server) -> Result:
    texts, data = [_as_text(each) for each in result.content], result.structured_content
    content: Json = "\n".join(texts)
    if data is not None and not _repeats(texts, data):
        content = {"text": content, "structuredContent": data} if content else data
    try:
        jsontext.loads(json.dumps(content))
    except jsontext.JsonError as error:
        return error_result(FailureType.TOOL_ERROR, f"The tool's result {error}.")
    if result.is_error:
        return error_result(FailureType.TOOL_ERROR, server.without_credential(content))
    return Result(content=content, isError=False)


def _repeats(texts: list[str], data: Json) -> bool:
    """Tell whether the text is the structured content over again, which would double its tokens."""
    # Python's servers put whatever is not an object under `result`, and give each item of a list a block.
    meant = [data, data["result"]] if isinstance(data, dict) and data.keys() == {"result"} else [data]
    readings = (texts, [_parsed(each) for each in texts])
    return bool(texts) and any(reading in (each, [each]) for reading in readings for each in meant)


def _parsed(text: str) -> Json:
    try:
        return jsontext.loads(text)
    except jsontext.JsonError:
        return text


def _as_text(block: ContentBlock) -> str:
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink(uri=uri):
            return str(uri)
    return f"({block.type} left out)"
