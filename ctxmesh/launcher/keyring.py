"""This module keeps the platform's public keys, and verifies envelopes with them."""

import asyncio
import logging
import math
import time

import aiohttp
import jwt
from pydantic import ValidationError

from ctxmesh import envelope
from ctxmesh.envelope import Envelope
from ctxmesh.errors import Refusal

log = logging.getLogger(__name__)

REFRESH_SECONDS = 15
"""A retired key stops verifying within this time."""
TRUST_SECONDS = 3600
"""How long the keys serve while the platform cannot be reached."""
SPACING_SECONDS = 0.5
"""The least time between two fetches, however many envelopes name an unknown key."""


def invalid_envelope(why: str) -> Refusal:
    return Refusal(401, "invalid_envelope", f"The envelope {why}.")


class Keyring:
    def __init__(self, session: aiohttp.ClientSession, platform: str) -> None:
        self._session, self._url = session, f"{platform}/.well-known/jwks.json"
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()

    @property
    def is_ready(self) -> bool:
        return time.monotonic() - self._fetched < TRUST_SECONDS

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS if await self._refresh() else SPACING_SECONDS)

    async def open(self, token: str | None) -> Envelope:
        if not token:
            raise invalid_envelope(f"is missing: this agent takes only calls with a signed {envelope.HEADER} header")
        try:
            signed = token.encode(errors="replace")
            header = jwt.get_unverified_header(signed.partition(b".")[0] + b"..")  # or it decodes the claims twice
            if header.get("typ") != envelope.TYPE:
                raise jwt.InvalidTokenError
            return Envelope.model_validate(jwt.decode(signed, await self._key(header.get("kid")), ["ES256"]))
        except jwt.ExpiredSignatureError:
            raise invalid_envelope("has expired. If it was just made, check the clocks") from None
        except (jwt.PyJWTError, ValidationError):
            raise invalid_envelope("is not one that the platform signed") from None

    async def _key(self, kid: str | None) -> jwt.PyJWK:
        if not (self.is_ready and kid in self._keys) and not await self._refresh():
            message = "The launcher cannot fetch the platform's keys, and so cannot verify the envelope."
            raise Refusal(503, "unavailable", message, retry_after=1)
        if kid not in self._keys:
            raise jwt.InvalidTokenError
        return self._keys[kid]

    async def _refresh(self) -> bool:
        """Fetch the keys, and tell whether they are now at least as new as this call.

        Those who ask together share one fetch.
        """
        asked = time.monotonic()
        async with self._fetching:
            if self._tried < asked:
                await asyncio.sleep(max(0, self._tried + SPACING_SECONDS - time.monotonic()))
                await self._fetch()
        return self._fetched >= asked

    async def _fetch(self) -> None:
        started, was_failing = time.monotonic(), self._fetched < self._tried
        try:
            async with asyncio.timeout(5), self._session.get(self._url, raise_for_status=True) as response:
                self._keys = {key.key_id: key for key in jwt.PyJWKSet((await response.json())["keys"])}
            self._fetched = started
        except (aiohttp.ClientError, OSError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
            if not was_failing:
                log.warning("Cannot fetch %s, and will keep trying: %s", self._url, str(error) or type(error).__name__)
        self._tried = started
