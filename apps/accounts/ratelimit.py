"""Requests a minute for each API token or each user of an issuer, counted in Redis so that processes share a count."""

import logging
import math
import time
from typing import Any, cast

from django.conf import settings
from redis import RedisError
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from apps.accounts import tokens
from apps.core import fairness, redis
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

logger = logging.getLogger(__name__)

WINDOW_MILLISECONDS = 60_000
PAUSE_SECONDS = 5

# A window opens with its first request. One script, so that no count is ever left without an expiry.
_COUNT = """
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return {count, redis.call('PTTL', KEYS[1])}
"""

_paused_until = 0.0


class TokenThrottle(BaseThrottle):
    """Applies the rate limit to API views. It raises its own refusal, which tells the client what the limit is."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if not fairness.has_namespace():  # or else it was counted before it waited for its namespace's share
            spend(str(request.auth), cast(Caller, request.user))
        return True


def spend(token: str, caller: Caller | None = None) -> None:
    """Count one request, and refuse it if it is one too many. While Redis is away, requests pass uncounted."""
    global _paused_until
    if not settings.RATE_LIMIT or time.monotonic() < _paused_until:
        return
    # An issuer gives its users as many tokens as they ask for.
    who, owner = ("user", caller.user_id) if caller and caller.is_external else ("token", tokens.digest(token)[:32])
    key = f"ctxmesh:rate:{owner}"
    try:
        count, remaining = redis.client().execute_command("EVAL", _COUNT, 1, key, WINDOW_MILLISECONDS)
    except RedisError as error:
        _paused_until = time.monotonic() + PAUSE_SECONDS
        logger.warning("Rate limits are off for %d seconds, because Redis did not answer: %s", PAUSE_SECONDS, error)
        return
    if count > settings.RATE_LIMIT:
        wait = max(1, math.ceil(remaining / 1000))
        message = f"This {who} has made the {settings.RATE_LIMIT:,} requests of this minute. Try again in {wait} s."
        raise Refusal(429, "rate_limited", message, retry_after=wait)
