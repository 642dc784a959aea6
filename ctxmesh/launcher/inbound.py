"""This module takes the calls to the agent.

Nothing reaches it without a valid envelope that is addressed to it and passes its rules.
"""

from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from ctxmesh import dialing, envelope, limits, ndjson
from ctxmesh.envelope import Envelope
from ctxmesh.errors import Refusal
from ctxmesh.failures import FailureType
from ctxmesh.launcher import relay
from ctxmesh.launcher.keyring import Keyring, invalid_envelope

PASSED_ON = ("Authorization", "Idempotency-Key", envelope.HEADER, *envelope.TRACE_HEADERS)


@dataclass(frozen=True)
class Inbound:
    agent: str
    upstream: URL
    keyring: Keyring
    session: aiohttp.ClientSession

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/invoke", self.invoke), web.get("/readyz", self.ready), web.get("/healthz", self.alive)]

    async def invoke(self, request: web.Request) -> web.StreamResponse:
        sealed, body = await self._admit(request)
        headers = envelope.picked(request.headers, PASSED_ON)
        if sealed.conversation_id:
            headers["X-Conversation-Id"] = sealed.conversation_id
        stream = web.StreamResponse(headers={"Content-Type": ndjson.MEDIA_TYPE, "X-Accel-Buffering": "no"})

        async def pass_on(text: str) -> None:
            await stream.prepare(request)
            await stream.write(ndjson.delta(text))

        try:
            reply = await dialing.post(self.session, self.agent, self.upstream, headers, body, pass_on)
        except dialing.NoReply as error:
            # The platform delivers a call again after a 502 or a stream with no reply, and never after a failure.
            if not stream.prepared:
                raise Refusal(502 if error.is_transient else 500, "upstream_failure", error.message) from None
            failure = {"error": {"type": FailureType.AGENT_ERROR, "message": error.message}}
            return await _end(stream, b"" if error.is_transient else ndjson.line(failure))
        return await _end(stream, reply.content + b"\n") if stream.prepared else relay.respond(reply)

    async def ready(self, request: web.Request) -> web.Response:
        if not self.keyring.is_ready:
            return web.json_response(Refusal(503, "unavailable", "It lacks the platform's keys.").body(), status=503)
        return await self.alive(request)

    async def alive(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "agent": self.agent})

    async def _admit(self, request: web.Request) -> tuple[Envelope, bytes]:
        """Verify the envelope, and return it with the body.

        The body is read last, so that a stranger cannot make the launcher hold one.
        """
        sealed = await self.keyring.open(request.headers.get(envelope.HEADER))
        if not sealed.receiver_agent_id == sealed.receiver.id == self.agent:
            raise invalid_envelope(f"is for {sealed.receiver_agent_id}, but this is the launcher of {self.agent}")
        if denial := sealed.denial():
            raise Refusal(403, denial.code, denial.message)
        # History and tool results can take a call past the limit of a payload.
        body = await relay.read_body(request, max(sealed.length, limits.PAYLOAD_BYTES))
        if envelope.digest(body) != sealed.digest:
            raise invalid_envelope("was signed for another body")
        return sealed, body


async def _end(stream: web.StreamResponse, last_line: bytes) -> web.StreamResponse:
    with suppress(ConnectionError):  # the platform has hung up
        await stream.write_eof(last_line)
    return stream
