"""One `POST /invoke` and its whole reply, as a worker, a launcher or the API's relay of a hop sends it."""

from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp.http_exceptions import ContentEncodingError
from yarl import URL

from ctxmesh import dialing, limits, outages

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)  # a host that has vanished refuses nothing


@dataclass(frozen=True)
class HttpReply:
    status: int
    content: bytes
    retry_after: str | None = None


class NoReply(Exception):
    """A call that brought no whole HTTP reply. The message quotes nothing that was sent or received."""

    def __init__(self, message: str, may_pass: bool) -> None:
        super().__init__(message)
        self.message, self.may_pass = message, may_pass


async def post(
    session: aiohttp.ClientSession, agent: str, url: URL, headers: Mapping[str, str], body: bytes
) -> HttpReply:
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False, timeout=_TIMEOUT) as response:
            content = await dialing.read(response.content, limits.PAYLOAD_BYTES)
    except dialing.TooLarge:
        limit = limits.in_words(limits.PAYLOAD_BYTES)
        raise NoReply(f"The reply of {agent} is larger than the limit of {limit}.", may_pass=False) from None
    except aiohttp.ClientConnectorError as error:
        message = f"Cannot connect to {agent} at {url.origin()}: {error.os_error}"
        raise NoReply(message, outages.may_pass(error)) from None
    except (aiohttp.ClientError, OSError) as error:
        if isinstance(error.__cause__, ContentEncodingError):
            raise NoReply(f"The reply of {agent} is not encoded as its headers say.", may_pass=False) from None
        # Not the error's own text, which can quote the request's headers.
        message = f"{agent} gave no complete HTTP reply ({type(error).__name__})."
        raise NoReply(message, outages.may_pass(error)) from None
    return HttpReply(response.status, content, response.headers.get("Retry-After"))
