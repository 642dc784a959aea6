"""These helpers read a request and answer it, for both of the launcher's ports."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from ctxmesh import dialing, jsontext, limits
from ctxmesh.dialing import HttpReply
from ctxmesh.errors import Refusal

log = logging.getLogger(__name__)


async def read_body(request: web.Request, max_bytes: int = limits.PAYLOAD_BYTES) -> bytes:
    try:
        if (request.content_length or 0) > max_bytes:
            raise dialing.TooLarge
        return await dialing.read(request.content, max_bytes)
    except dialing.TooLarge:
        raise Refusal(
            413, "too_large", f"The request is larger than the limit of {limits.in_words(max_bytes)}."
        ) from None
    except web.RequestPayloadError:
        raise Refusal(400, "bad_request", "The body is not encoded as its headers say.") from None


def respond(reply: HttpReply) -> web.Response:
    headers = {"Retry-After": reply.retry_after} if reply.retry_after else {}
    return web.Response(status=reply.status, body=reply.content, headers=headers, content_type="application/json")


def refuse(refusal: Refusal) -> web.Response:
    retry_after = None if refusal.retry_after is None else str(refusal.retry_after)
    return respond(HttpReply(refusal.status, jsontext.dumps(refusal.body()), retry_after))


@web.middleware
async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer every error in the API's shape."""
    try:
        return await handler(request)
    except Refusal as refusal:
        log.warning("%s %.200r: %d %s: %r", request.method, request.path, refusal.status, refusal.code, refusal.message)
        return refuse(refusal)
    except web.HTTPClientError as error:
        message = "A launcher takes POST /invoke on its --listen address, and POST /a2a/{target} on its --outbound one."
        return refuse(Refusal(error.status, error.reason.lower().replace(" ", "_"), message))
