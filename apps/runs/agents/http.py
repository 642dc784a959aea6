"""Calling an agent at `POST <endpoint>/invoke`."""

import socket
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
from ctxmesh import jsontext, limits, outbound


class HttpDriver(Driver):
    def invoke(self, call: Invocation) -> Exchange:
        body = jsontext.dumps(call.body())
        endpoint = URL(call.catalog.endpoint(call.agent) or "")
        url = endpoint.with_path(f"{endpoint.raw_path.rstrip('/')}/invoke", encoded=True, keep_query=True)
        return _post(call.agent, url, {**headers(call), "X-A2A-Envelope": envelopes.seal(call, body)}, body)


def headers(call: Invocation) -> dict[str, str]:
    conversation = {"X-Conversation-Id": call.run.conversation_id} if call.run.conversation_id else {}
    return {
        "Authorization": f"Bearer {identity.run_token(call)}",
        "Idempotency-Key": call.key,
        "traceparent": call.traceparent,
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
        async with _session().post(url, data=body, headers=headers, allow_redirects=False) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > limits.PAYLOAD_BYTES:
                    limit = limits.in_words(limits.PAYLOAD_BYTES)
                    return Failed(f"The reply of {agent} is larger than the limit of {limit}.")
    except aiohttp.ClientConnectorError as error:
        return Failed(f"Cannot connect to {agent} at {url.origin()}: {error.os_error}")
    except (aiohttp.ClientError, OSError) as error:
        # Not the error's own text, which can quote the request's headers.
        return Failed(f"{agent} gave no complete HTTP reply ({type(error).__name__}).")
    return _read(agent, response.status, response.headers.get("Retry-After"), bytes(content))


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
def _session() -> aiohttp.ClientSession:
    """Made on the worker's event loop, by the first call."""
    denied = outbound.parse_networks(settings.DENIED_NETWORKS)

    def open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        outbound.check_address(str(host), denied)
        return socket.socket(family, kind, protocol)

    return aiohttp.ClientSession(
        # Idle connections are dropped sooner than servers drop them, or a call could meet one that is closing.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=open_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "ctxmesh"},
        timeout=aiohttp.ClientTimeout(),
    )
