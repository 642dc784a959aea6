"""The routes under /a2a. The SDK speaks JSON-RPC; tokens, limits and refusals are the REST API's."""

import asyncio
import hashlib
import json
from contextlib import AsyncExitStack

from a2a.server.jsonrpc_models import InvalidRequestError, JSONParseError, JSONRPCError
from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from django.core.exceptions import RequestDataTooBig
from django.db import DatabaseError, InterfaceError
from django.utils.http import parse_etags, quote_etag
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from apps.a2a import parts
from apps.a2a.server.handler import Handler
from apps.a2a.server.targets import Target
from apps.accounts import ratelimit
from apps.core import connections
from apps.core.api import error_response
from apps.core.authentication import authenticate, token_in
from apps.core.uploads import HungUp, uploads
from ctxmesh import jsontext
from ctxmesh.errors import Refusal, not_found
from ctxmesh.roles import Caller

HUNG_UP = 499
CARD_MAX_AGE_SECONDS = 60


async def card(request: Request) -> Response:
    target, _ = await _admit(request)
    body = jsontext.dumps(agent_card_to_dict(await connections.off_loop(target.card)))
    etag = quote_etag(hashlib.sha256(body).hexdigest()[:32])
    # Private, because it takes a token: a shared cache must not hand it to anyone else.
    headers = {"ETag": etag, "Cache-Control": f"private, max-age={CARD_MAX_AGE_SECONDS}", "Vary": "Authorization"}
    held = parse_etags(",".join(request.headers.getlist("If-None-Match")))
    if any(each.removeprefix("W/") in (etag, "*") for each in held):
        return Response(status_code=304, headers=headers)
    return Response(body, media_type="application/json", headers=headers)


async def call(request: Request) -> Response:
    target, token = await _admit(request)
    body = await _body(request)
    if fault := await asyncio.to_thread(_fault_in, body):
        return JSONResponse(build_error_response(None, fault))
    handler = Handler(target, token, request.headers.get("traceparent", ""))
    again = Request(request.scope, lambda: asyncio.sleep(0, {"type": "http.request", "body": body}))
    answering = asyncio.create_task(JsonRpcDispatcher(handler, enable_v0_3_compat=True).handle_requests(again))
    hung_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, hung_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hung_up.cancel()
        is_abandoned = answering.cancel()  # the run goes on
    if is_abandoned:
        raise ClientDisconnect
    if handler.refusal:
        raise handler.refusal
    return answering.result()


async def _admit(request: Request) -> tuple[Target, str]:
    """Return what the request addresses and its token, which is checked and counted as the REST API does it."""
    target, token = Target(**request.path_params), token_in(request.headers.get("Authorization", ""))
    connections.credential.set(request.headers["Authorization"].encode("latin-1"))

    def count() -> Caller:
        caller = authenticate(token)
        ratelimit.spend(token, caller)
        return caller

    caller = await connections.off_loop(count)
    if target.plural not in ("teams", "workflows") or not str(target).isprintable():
        raise not_found("The path")
    caller.require(target.namespace, "read")
    return target, token


async def _body(request: Request) -> bytes:
    async with AsyncExitStack() as holding:  # not until the answer, which may take as long as the run
        return await uploads.read(request.scope, request.receive, holding)


def _fault_in(body: bytes) -> JSONRPCError | None:
    """Return the error for a body that the SDK could not take, or would hold the event loop for seconds over."""
    try:
        level, count = [jsontext.loads(body)], 0
        json.dumps(level, ensure_ascii=False).encode()
    except jsontext.JsonError as error:
        return JSONParseError(message=f"The body {error}.")
    except UnicodeError:
        return JSONParseError(message="The body holds a lone surrogate.")
    while level := parts.members(level):
        if (count := count + len(level)) > 2 * parts.MAX_DATA_VALUES:
            return InvalidRequestError(
                message=f"The data has too many values. Send it as text, with the mediaType {parts.JSON}."
            )
    return None


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect | HungUp):
        return Response(status_code=HUNG_UP)
    if isinstance(error, HTTPException):
        wrong_method = Refusal(405, "method_not_allowed", f"This path takes no {request.method}.")
        error = wrong_method if error.status_code == 405 else not_found("The path")
    response = error_response(error)
    return Response(response.content, response.status_code, dict(response.headers))


_AGENT = "/a2a/{namespace}/{plural}/{name}"

application = Starlette(
    routes=[
        Route(f"{_AGENT}{AGENT_CARD_WELL_KNOWN_PATH}", card),
        Route(_AGENT, call, methods=["POST"]),
        Route(f"{_AGENT}/", call, methods=["POST"]),
    ],
    exception_handlers=dict.fromkeys(
        (Refusal, RequestDataTooBig, HTTPException, ClientDisconnect, HungUp, DatabaseError, InterfaceError), _refuse
    ),
)
