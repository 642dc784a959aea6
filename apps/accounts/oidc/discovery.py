"""The issuer's metadata and keys. One thread in each process keeps them fresh, and no other waits for the issuer."""

import asyncio
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any

import jwt
from django.conf import settings

from apps.core import connections
from ctxmesh import dialing, limits, outbound
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json

logger = logging.getLogger(__name__)

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""Only those with public keys: with HS256, whoever knows the key that verifies could also sign."""
REFRESH_SECONDS = 60
"""A key that the issuer has withdrawn stops verifying within this time."""
RETRY_SECONDS = 2
TIMEOUT_SECONDS = 5
TRUST_SECONDS = 24 * 3600
"""How long the keys serve while the issuer cannot be reached."""
MAX_DEMANDS, DEMAND_WINDOW_SECONDS = 5, 10
"""How often requests may bring a fetch forward. Anyone can send a token that names an unknown key."""


@dataclass(frozen=True)
class Discovered:
    metadata: dict[str, Json]
    keys: list[jwt.PyJWK]
    """One for each key and each algorithm that it may be used with."""
    fetched_at: float


class Discovery:
    """What one issuer has published."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._latest: Discovered | None = None
        self.is_failing = False
        self._lock, self._wanted, self._is_closed = threading.Lock(), threading.Event(), False
        self._demands: deque[float] = deque(maxlen=MAX_DEMANDS)
        self._fetch: Future[None] = _running()
        threading.Thread(target=self._keep_fresh, name="oidc", daemon=True).start()

    @property
    def known(self) -> Discovered | None:
        latest = self._latest
        return latest if latest and time.monotonic() - latest.fetched_at < TRUST_SECONDS else None

    def refresh(self) -> Discovered:
        """Return what the issuer publishes now, or refuse if nothing of it is known."""
        connections.pause_for(self._demand)
        if known := self.known:
            return known
        raise unreachable()

    def close(self) -> None:
        self._is_closed = True
        self._wanted.set()

    def _demand(self) -> Future[None]:
        """Return the fetch under way, or a new one, or the last if there have been too many."""
        with self._lock:
            now = time.monotonic()
            is_spent = len(self._demands) == MAX_DEMANDS and now - self._demands[0] < DEMAND_WINDOW_SECONDS
            if self._fetch.done() and not is_spent:
                self._demands.append(now)
                self._fetch = _running()
                self._wanted.set()
            return self._fetch

    def _keep_fresh(self) -> None:
        # Not `asyncio.run` for each fetch, which would outwait its deadline for a name server that hangs.
        with asyncio.Runner() as runner:
            while not self._is_closed:
                try:
                    self._latest, self.is_failing = runner.run(_discover(self._issuer)), False
                except Exception as error:  # whatever the issuer answers, this thread must go on
                    if not self.is_failing:
                        cause = str(error) or type(error).__name__
                        logger.warning("Cannot read the keys of %s, and will keep trying: %s", self._issuer, cause)
                    self.is_failing = True
                self._fetch.set_result(None)
                self._wanted.wait(RETRY_SECONDS if self.is_failing else REFRESH_SECONDS)
                with self._lock:
                    self._wanted.clear()
                    if self._fetch.done():
                        self._fetch = _running()


_starting = threading.Lock()


def current() -> Discovery:
    """Return this process's view of the configured issuer. The first call starts its thread."""
    with _starting:
        return _discovery_of(settings.OIDC_ISSUER)


async def ask(url: str, method: str = "GET", headers: Mapping[str, str] | None = None, body: Any = None) -> bytes:
    """Return the body of the issuer's answer, which must be a 200. The request is held to the outbound policy."""
    if not outbound.is_secure(url):
        raise ValueError(f"{url} is not an https:// address")
    async with (
        dialing.session(outbound.parse_networks(settings.DENIED_NETWORKS)) as session,
        session.request(method, url, headers=headers, data=body, allow_redirects=False) as response,
    ):
        if response.status != 200:
            raise ValueError(f"{url} answered {response.status}")
        return await dialing.read(response.content, limits.MIB)


def unreachable() -> Refusal:
    message = "The keys of the sign-in service cannot be read, so nothing from it can be checked. Try again shortly."
    return Refusal(503, "unavailable", message, retry_after=RETRY_SECONDS)


@cache
def _discovery_of(issuer: str) -> Discovery:
    return Discovery(issuer)


def _running() -> Future[None]:
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()  # so that a request which hangs up cannot cancel it for the others
    return future


async def _discover(issuer: str) -> Discovered:
    async with asyncio.timeout(TIMEOUT_SECONDS):
        metadata = json.loads(await ask(f"{issuer.rstrip('/')}/.well-known/openid-configuration"))
        if metadata["issuer"] != issuer:
            raise ValueError(f"it calls itself {metadata['issuer']!r}, and CTXMESH_OIDC_ISSUER must be exactly that")
        published = json.loads(await ask(metadata["jwks_uri"]))
    return Discovered(metadata, [key for jwk in published["keys"] for key in _usable(jwk)], time.monotonic())


def _usable(jwk: Json) -> list[jwt.PyJWK]:
    """Return the key once for each algorithm that it may verify. One that cannot be read spoils no other."""
    if not isinstance(jwk, dict) or jwk.get("use", "sig") != "sig":
        return []
    # A key that names no algorithm has the one of its curve, or any of RSA's.
    unnamed = [each for each in ALGORITHMS if each[:2] in ("RS", "PS")] if jwk.get("kty") == "RSA" else [None]
    try:
        keys = [jwt.PyJWK(jwk, algorithm) for algorithm in ([jwk["alg"]] if "alg" in jwk else unnamed)]
    except (jwt.PyJWTError, NotImplementedError, LookupError, TypeError):
        return []
    return [key for key in keys if key.algorithm_name in ALGORITHMS]
