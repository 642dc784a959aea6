"""This module takes the agent's calls to its peers. They go to the platform, which decides each one and carries it."""

import asyncio
import json
import math
import random
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from ctxmesh import envelope, jsontext, outages
from ctxmesh.dialing import HttpReply
from ctxmesh.envelope import HopAnswer
from ctxmesh.errors import Refusal
from ctxmesh.launcher import relay

SILENCE_SECONDS = 3 * envelope.KEEP_ALIVE_SECONDS
RESTART_SECONDS = 60
"""How long the platform may be away once it has dropped a hop."""
PASSED_ON = ("Authorization", "Idempotency-Key", *envelope.TRACE_HEADERS)

_TIMEOUT = aiohttp.ClientTimeout(connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)


class _Unanswered(Exception):
    def __init__(self, cause: str, was_accepted: bool = False) -> None:
        super().__init__(cause)
        self.was_accepted = was_accepted


@dataclass(frozen=True)
class Outbound:
    agent: str
    platform: str
    session: aiohttp.ClientSession

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/a2a/{target:.+}", self.hop)]

    async def hop(self, request: web.Request) -> web.Response:
        headers = envelope.picked(request.headers, PASSED_ON)
        if "Idempotency-Key" in request.headers and "Idempotency-Key" not in headers:
            raise Refusal(422, "invalid", "An Idempotency-Key should be printable ASCII, and not empty.")
        query = {
            "target": request.match_info["target"],
            "mode": request.query.get("mode", "sync"),
            "occurrence": request.query.get("occurrence", "1"),
            "launcher": self.agent,
            "nonce": secrets.token_hex(16),
        }
        try:
            payload = await relay.read_body(request)
        except Refusal as refusal:
            if refusal.code != "too_large":
                raise
            payload, query["oversized"] = b"", "yes"  # the platform refuses it, so that the run has the event
        url = URL(f"{self.platform}/api/mesh/hops").with_query(query)
        return relay.respond(await self._ask(url, headers, payload))

    async def _ask(self, url: URL, headers: Mapping[str, str], body: bytes) -> HttpReply:
        """Post a hop to the platform, and again if an API process stops in the middle of it.

        The nonce keeps the callee's Idempotency-Key.
        """
        failures, gives_up = 0, -math.inf
        while True:
            try:
                return await self._post(url, headers, body)
            except _Unanswered as error:
                if error.was_accepted:
                    failures, gives_up = 0, time.monotonic() + RESTART_SECONDS
                if time.monotonic() > gives_up:
                    message = f"The platform does not answer at {self.platform} ({error})."
                    raise Refusal(503, "unavailable", message, retry_after=1) from None
            failures += 1
            await asyncio.sleep(outages.backoff(failures, 0.1, 2, random.random()))

    async def _post(self, url: URL, headers: Mapping[str, str], body: bytes) -> HttpReply:
        status = None
        try:
            async with self.session.post(
                url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT
            ) as response:
                status = response.status
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise _Unanswered(type(error).__name__, was_accepted=status == 200) from None
        if response.content_type != "application/json" or status == 503:
            raise _Unanswered(f"HTTP status {status}")
        if status != 200:  # refused, or taken for delivery
            return HttpReply(status, content, response.headers.get("Retry-After"))
        try:
            answer = HopAnswer.model_validate(json.loads(content))
        except ValueError:
            # A proxy may end a response properly although its source broke off.
            raise _Unanswered("its reply holds no answer", was_accepted=not content.strip()) from None
        retry_after = None if answer.retry_after is None else str(answer.retry_after)
        return HttpReply(answer.status, jsontext.dumps(answer.body), retry_after)
