"""This module says which HTTP replies are transient failures, and how long to wait before the next try."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from ctxmesh.failures import FailureType
from ctxmesh.jsontext import Json

BUSY_STATUSES = frozenset({429, 503})
"""The server is there and asks for time. The call is delivered again until its timeout."""
UNAVAILABLE_STATUSES = frozenset({408, 502, 504})
"""The call, or its reply, was lost on the way. It is delivered again for the agent's `unavailableSeconds`."""


def names_failure(body: Json) -> bool:
    """Tell whether a reply is the agent's own verdict, which stands whatever its HTTP status."""
    match body:
        case {"error": {"type": str(type)}}:
            return type in list(FailureType)
    return False


def backoff(failures: int, first: float, longest: float, jitter: float) -> float:
    """Return the seconds to wait after so many failures in a row. `jitter`, from 0 to 1, adds up to a quarter."""
    doubled = first * 2.0 ** min(failures - 1, 64)
    return min(doubled, max(longest, first)) * (1 + jitter / 4)


def retry_after(header: str | None) -> float | None:
    """Return the seconds from now that a `Retry-After` header asks for. It holds a number or a date."""
    with suppress(TypeError, ValueError, OverflowError):
        if header and header.replace(".", "", 1).isdecimal():
            return float(header)
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    return None
