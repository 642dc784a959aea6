"""The agent's calls to its peers: ask the platform, and make the request that it signs."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from ctxmesh import jsontext
from ctxmesh.envelope import Dispatch, Findings
from ctxmesh.errors import Refusal
from ctxmesh.launcher import answers, relay
from ctxmesh.launcher.answers import Answer

log = logging.getLogger(__name__)

PLATFORM_SECONDS = 30
PASSED_ON = ("Authorization", "Idempotency-Key", "traceparent")


@dataclass(frozen=True)
class Outbound:
    agent: str
    platform: str
    session: aiohttp.ClientSession
    session_denying: Callable[[str], aiohttp.ClientSession]
    """For calls to peers, which are held to the platform's outbound policy."""

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/a2a/{target:.+}", self.hop)]

    async def hop(self, request: web.Request) -> web.Response:
        headers, target = relay.picked(request, PASSED_ON), request.match_info["target"]
        if "Idempotency-Key" in request.headers and "Idempotency-Key" not in headers:
            raise Refusal(422, "invalid", "An Idempotency-Key should be printable ASCII, and not empty.")
        address = {"target": target, "mode": request.query.get("mode", "sync"), "launcher": self.agent}
        try:
            payload = await relay.read_body(request)
        except Refusal as refusal:
            await self._report(headers, address, Findings(failure=refusal.code))
            raise
        verdict = await self._ask(URL(f"{self.platform}/api/mesh/hops").with_query(address), headers, payload)
        if verdict.status != 200:  # refused, or taken for delivery
            return relay.respond(verdict)
        dispatch = Dispatch.model_validate(json.loads(verdict.content))
        answer = await self._carry(target, dispatch, relay.picked(request, relay.TRACE_HEADERS))
        if answer.findings and not answer.findings.is_empty:
            await self._report(headers, {**address, "messageId": dispatch.message_id}, answer.findings)
        return relay.respond(answer)

    async def _carry(self, target: str, dispatch: Dispatch, trace: dict[str, str]) -> Answer:
        session, url = self.session_denying(dispatch.denied_networks), URL(dispatch.url, encoded=True)
        try:
            async with asyncio.timeout(dispatch.seconds):
                reply = await relay.post(session, target, url, trace | dispatch.headers, dispatch.body.encode())
        except TimeoutError:
            return answers.refusing(answers.upstream_failure(f"{target} did not answer in {dispatch.seconds:.0f} s."))
        except Refusal as refusal:
            return answers.refusing(refusal)
        return reply if reply.findings else await relay.judged(target, reply, dispatch.guardrails)

    async def _report(self, headers: Mapping[str, str], hop: dict[str, str], findings: Findings) -> None:
        """Before the agent is answered, while its call is still open. If this fails, the hop still stands."""
        body = jsontext.dumps({**hop, "findings": findings.as_json()})
        try:
            status = (await self._ask(URL(f"{self.platform}/api/mesh/reports"), headers, body)).status
        except Refusal as refusal:
            status = refusal.status
        if status != 204:
            log.warning("The platform did not record the outcome of a hop to %.130r (%d)", hop["target"], status)

    async def _ask(self, url: URL, headers: Mapping[str, str], body: bytes) -> Answer:
        try:
            async with (
                asyncio.timeout(PLATFORM_SECONDS),
                self.session.post(url, data=body, headers=headers, allow_redirects=False) as response,
            ):
                if response.status == 204 or response.content_type == "application/json":
                    return Answer(response.status, await response.read(), response.headers.get("Retry-After"))
                cause = f"HTTP status {response.status}"
        except (aiohttp.ClientError, OSError) as error:
            cause = type(error).__name__
        raise Refusal(503, "unavailable", f"The platform does not answer at {self.platform} ({cause}).", retry_after=1)
