"""Calling an agent at `POST <endpoint>/invoke`."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache

import aiohttp
from django.conf import settings
from yarl import URL

from apps.runs.agents import envelopes, identity, replies
from apps.runs.agents.drivers import Driver, Exchange
from apps.runs.agents.invocation import Invocation
from apps.runs.agents.replies import Busy, Failed, Later, Reply
from apps.runs.worker import calls
from ctxmesh import dialing, envelope, jsontext, limits, outbound


class HttpDriver(Driver):
    def invoke(self, call: Invocation) -> Exchange:
        body = jsontext.dumps(call.body())
        url = dialing.invoke_url(call.catalog.endpoint(call.agent) or "")
        return _post(call.agent, url, {**headers(call), envelope.HEADER: envelopes.seal(call, body)}, body)


def headers(call: Invocation) -> dict[str, str]:
    conversation = {"X-Conversation-Id": call.run.conversation_id} if call.run.conversation_id else {}
    return {
        "Authorization": f"Bearer {identity.run_token(call)}",
        "Idempotency-Key": call.key,
        "traceparent": call.run.traceparent,
        **conversation,
    }


def retry_after(header: str | None) -> float | None:
    """Seconds from now. The header holds those, or a date."""
    with suppress(TypeError, ValueError, OverflowError):
        if header and header.replace(".", "", 1).isdecimal():
            return float(header)
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    return None


async def _post(agent: str, url: URL, headers: dict[str, str], body: bytes) -> Reply:
    try:
        async with session().post(url, data=body, headers=headers, allow_redirects=False) as response:
            content = await dialing.read(response.content, limits.PAYLOAD_BYTES)
    except dialing.TooLarge:
        return Failed(f"The reply of {agent} is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}.")
    except aiohttp.ClientConnectorError as error:
        return Failed(f"Cannot connect to {agent} at {url.origin()}: {error.os_error}")
    except (aiohttp.ClientError, OSError) as error:
        # Not the error's own text, which can quote the request's headers.
        return Failed(f"{agent} gave no complete HTTP reply ({type(error).__name__}).")
    return _read(agent, response.status, response.headers.get("Retry-After"), content)


def _read(agent: str, status: int, wait: str | None, content: bytes) -> Reply:
    try:
        body = jsontext.loads(content)
        if status == 200 or (isinstance(body, dict) and "type" in body["error"]):
            return replies.parse(body)
    except (jsontext.JsonError, replies.Malformed) as error:
        if status == 200:
            return Failed(f"The reply of {agent} {error}.")
        body = None
    except (KeyError, TypeError):
        pass
    match status, body:
        case 202, _:
            return Later()
        case 429 | 503, _:
            return Busy(retry_after(wait))
        case _, {"error": {"code": str(code), "message": str(message)}}:  # a launcher's refusal
            return Failed(f"{agent} answered {status} {code}: {message}")
    return Failed(f"{agent} answered with the HTTP status {status}.")


@cache
def session() -> aiohttp.ClientSession:
    """Made on the worker's event loop, by the first call."""
    made = dialing.session(outbound.parse_networks(settings.DENIED_NETWORKS))
    calls.on_stop(made.close)
    return made
