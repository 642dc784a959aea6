"""This is the driver for agents that serve `POST <endpoint>/invoke`."""

from collections.abc import Coroutine
from dataclasses import replace
from functools import cache, partial
from typing import Any

import aiohttp
from django.conf import settings
from yarl import URL

from apps.agents import credentials, envelopes, run_tokens
from apps.agents.deltas import LiveText
from apps.runs.worker import calls
from ctxmesh import dialing, envelope, jsontext, outages, outbound, redaction
from ctxmesh.engine import usage
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Failed, Later, Outage, Reply
from ctxmesh.engine.usage import Usage

MAX_BYTES_ON_LOOP = 64 * 1024
"""A larger reply is parsed on a thread, since checking its depth would hold up every other call."""


def invoke(call: Invocation) -> Coroutine[Any, Any, Reply]:
    name = call.spec.secret_ref
    secret = credentials.require(call.run.namespace, name, call.agent) if name else None
    body = jsontext.dumps(call.body())
    url = dialing.invoke_url(call.spec.endpoint or call.catalog.endpoint(call.agent) or "")
    return _post(call, url, {**headers(call, secret), envelope.HEADER: envelopes.seal(call, body)}, body, secret)


def headers(call: Invocation, secret: str | None = None) -> dict[str, str]:
    conversation = {"X-Conversation-Id": call.run.conversation_id} if call.run.conversation_id else {}
    return {
        "Authorization": f"Bearer {secret or run_tokens.run_token(call)}",
        "Idempotency-Key": call.key,
        "traceparent": call.run.traceparent,
        **conversation,
    }


async def _post(call: Invocation, url: URL, headers: dict[str, str], body: bytes, secret: str | None) -> Reply:
    async def show(text: str) -> None:
        live.write(text)

    try:
        with LiveText(call) as live:
            reply = await dialing.post(session(), call.agent, url, headers, body, show)
    except dialing.NoReply as error:
        return Outage(error.message) if error.is_transient else Failed(error.message)
    read = partial(_read, call.agent, reply.status, reply.retry_after, reply.content)
    answer = read() if len(reply.content) <= MAX_BYTES_ON_LOOP else await calls.in_thread(call.run.namespace, read)
    if secret and isinstance(answer, Later):
        return Failed(f"{call.agent} answered 202, but it has a secretRef, and so no run token to answer later with.")
    if isinstance(answer, Failed | Outage):
        credential = headers["Authorization"].removeprefix("Bearer ")
        return replace(answer, message=redaction.without(credential, answer.message))
    return answer


def _read(agent: str, status: int, retry_after: str | None, content: bytes) -> Reply:
    body = None
    try:
        body = jsontext.loads(content)
        if status == 200 or outages.names_failure(body):
            return replies.parse(body)
    except (jsontext.JsonError, replies.Malformed) as error:
        if status == 200 or body is not None:
            return Failed(f"The reply of {agent} {error}.")
    match status, body:
        case 202, _:
            return Later()
        case _, {"error": {"code": str(code), "message": str(said)}}:  # a launcher's refusal
            message = f"{agent} answered {status} {code}: {said}"
        case _, {"error": {"message": str(said)}}:
            message = f"{agent} answered with the HTTP status {status}: {said}"
        case _:
            message = f"{agent} answered with the HTTP status {status}."
    used = Usage.from_json(usage.reported_in(body))
    return replace(replies.outage(status, message, retry_after) or Failed(message), usage=used)


@cache
def session() -> aiohttp.ClientSession:
    """Return the worker's HTTP session. The first call makes it, on the worker's event loop."""
    made = dialing.session(outbound.parse_networks(settings.DENIED_NETWORKS))
    calls.on_stop(made.close)
    return made
