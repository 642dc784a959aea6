"""This module says what a library's exception means for a turn, and quotes the provider's reason without its key."""

import re
from dataclasses import replace

from pydantic_ai import exceptions

from apps.agents import egress
from apps.agents.hosted.completion import BROKE_OFF, Overflow, ProviderError, Rejected
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.replies import Malformed
from ctxmesh.redaction import MAX_QUOTE_LENGTH, MIN_DISTINCT_LENGTH

_OVERFLOW = re.compile(
    r"context[ _-]?(length|size|window|limit)|(prompt|input|context) is too long|too many (input )?tokens"
    r"|reduce the length|maximum (prompt|model) length|token limit",
    re.IGNORECASE,
)
"""The library knows how the large providers word an overflow, but not llama.cpp, LM Studio and their like."""
_NOT_FOR_US = (exceptions.ModelQuotaExceededError, exceptions.ModelAuthenticationError, exceptions.ModelNotFoundError)


def explain(error: Exception, status: int | None, key: str) -> ProviderError:
    """Return what the error stands for. `status` is that of the provider's response, if one came."""
    if undelivered := egress.undelivered(error):
        return ProviderError(str(undelivered), BROKE_OFF if undelivered.is_transient else None)
    if isinstance(error, Malformed):
        return Rejected(f"gave a reply that {error}")
    if status is None:
        return Rejected(f"cannot be sent this request: {quote(str(error), key)}")
    if 300 <= status < 400:
        return Rejected(f"answered with the HTTP status {status}, and redirects are not followed")
    if isinstance(error, exceptions.ModelAPIError) and (status >= 400 or error.in_stream):
        return _refusal(error, status, key)
    if isinstance(error, exceptions.ModelEmptyResponseError | exceptions.ModelConnectionError):
        return ProviderError("did not finish its answer", BROKE_OFF)
    return ProviderError(f"did not answer as its API does ({type(error).__name__})")


def quote(text: str, key: str) -> str:
    """Return a provider's text on one line, without any word that shows a part of the key, as refusals often do."""
    pieces = {key[at : at + MIN_DISTINCT_LENGTH] for at in range(len(key) - MIN_DISTINCT_LENGTH + 1)}
    parts = {key[:8], key[-4:], *pieces} if pieces else {key}
    words = text[: 8 * MAX_QUOTE_LENGTH].split()
    shown = ("…" if key and any(part in word for part in parts) else word for word in words)
    return " ".join(shown)[:MAX_QUOTE_LENGTH].removesuffix(".")


def _refusal(error: exceptions.ModelAPIError, status: int, key: str) -> ProviderError:
    reason = quote(_reason(error.body) or (error.message if error.in_stream else ""), key)
    what = "reported an error in its stream" if status < 400 else f"answered with the HTTP status {status}"
    message = f"{what}: {reason}" if reason else what
    if status < 400:  # an error in a stream is taken to pass, unless it names a status that does not
        status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 502
    is_overflow = status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(reason))
    exceeds_rate = status == 429 and reason.startswith("Request too large")  # by itself, so waiting would not help
    if is_overflow or exceeds_rate or isinstance(error, exceptions.ModelContextWindowExceededError):
        return Overflow(message)
    if status == 401 or isinstance(error, exceptions.ModelAuthenticationError):
        return ProviderError(f"{message} (check the provider's secretRef)")
    if status in (402, 403, 404) or isinstance(error, _NOT_FOR_US):
        return ProviderError(message)
    if status < 500 and status not in (408, 409, 429):
        return Rejected(message)
    retry_after = None if error.retry_after is None else str(error.retry_after)
    # Providers send 500 and 529 when they are overloaded.
    outage = replies.outage(502 if status in (409, 500, 529) else status, "", retry_after)
    return ProviderError(message, outage and replace(outage, status=status))


def _reason(body: object) -> str:
    match body:
        case str():
            return body
        case {"message": str(message), "metadata": {"raw": str(raw)}}:  # a router passes on its upstream's reason
            return f"{message}: {raw}"
        case {"loc": list(place), "msg": str(message)}:  # a server that validates with pydantic, as Mistral's does
            return f"{'.'.join(map(str, place))}: {message}"
        case {"message": inner} | {"error": inner} | {"detail": inner} | {"msg": inner} | [inner, *_]:
            return _reason(inner)
    return ""
