"""The HTTP that both of the launcher's ports do: reading a request, passing it on, and answering."""

import asyncio
import logging
from collections.abc import Iterable, Mapping

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError
from yarl import URL

from ctxmesh import dialing, limits
from ctxmesh.envelope import Findings
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.launcher import answers
from ctxmesh.launcher.answers import FINDINGS_HEADER, Answer, upstream_failure

log = logging.getLogger(__name__)

TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
SMALL_BYTES = 64 * 1024


async def read_body(request: web.Request, most: int = limits.PAYLOAD_BYTES) -> bytes:
    try:
        if (request.content_length or 0) > most:
            raise dialing.TooLarge
        return await dialing.read(request.content, most)
    except dialing.TooLarge:
        raise Refusal(413, "too_large", f"The request is larger than the limit of {limits.in_words(most)}.") from None
    except web.RequestPayloadError:
        raise Refusal(400, "bad_request", "The body is not encoded as its headers say.") from None


def picked(request: web.Request, names: Iterable[str]) -> dict[str, str]:
    values = {name: request.headers.get(name, "") for name in names}
    return {name: value for name, value in values.items() if value and value.isascii() and value.isprintable()}


async def post(session: aiohttp.ClientSession, agent: str, url: URL, headers: Mapping[str, str], body: bytes) -> Answer:
    """To an agent, or to its launcher."""
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False) as response:
            content = await dialing.read(response.content, limits.PAYLOAD_BYTES)
    except dialing.TooLarge:
        limit = limits.in_words(limits.PAYLOAD_BYTES)
        raise upstream_failure(f"The reply of {agent} is larger than the limit of {limit}.") from None
    except aiohttp.ClientConnectorError as error:
        raise upstream_failure(f"Cannot connect to {agent} at {url.origin()}: {error.os_error}") from None
    except (aiohttp.ClientError, OSError) as error:
        # Not the error's own text, which can quote the request's headers.
        raise upstream_failure(f"{agent} gave no complete HTTP reply ({type(error).__name__}).") from None
    findings = _findings(response.headers.get(FINDINGS_HEADER))
    return Answer(response.status, content, response.headers.get("Retry-After"), findings=findings)


async def judged(agent: str, reply: Answer, guardrails: Json) -> Answer:
    if len(reply.content) <= SMALL_BYTES:
        return answers.judge(agent, reply, guardrails)
    return await asyncio.to_thread(answers.judge, agent, reply, guardrails)  # so that it holds up no other call


def respond(answer: Answer) -> web.Response:
    headers = {"Retry-After": answer.retry_after} if answer.retry_after else {}
    if answer.findings:
        headers[FINDINGS_HEADER] = answer.findings.model_dump_json(by_alias=True, exclude_defaults=True)
    return web.Response(status=answer.status, body=answer.content, headers=headers, content_type="application/json")


@web.middleware
async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every error has the API's shape."""
    try:
        return await handler(request)
    except Refusal as refusal:
        log.warning("%s %.200r: %d %s: %r", request.method, request.path, refusal.status, refusal.code, refusal.message)
        return respond(answers.refusing(refusal))
    except web.HTTPClientError as error:
        message = "A launcher takes POST /invoke on its --listen address, and POST /a2a/{target} on its --outbound one."
        return respond(answers.refusing(Refusal(error.status, error.reason.lower().replace(" ", "_"), message)))


def _findings(header: str | None) -> Findings | None:
    try:
        return Findings.model_validate_json(header) if header else None
    except ValidationError:
        return None
