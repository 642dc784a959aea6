"""This module reads and writes an agent's streamed reply: lines of `{"delta": "…"}`, and then its ordinary reply."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from ctxmesh import jsontext, limits
from ctxmesh.jsontext import Json

MEDIA_TYPE = "application/x-ndjson"
MIN_LINE_BYTES = 16
"""A shorter line counts as this much, or a flood of blank ones could keep the reader busy for seconds."""
MAX_USAGE_BYTES = 1024

OnDelta = Callable[[str], Awaitable[None]]


class Malformed(Exception):
    """A stream that breaks the protocol. The message completes "The reply of the agent …"."""


class Unfinished(Exception):
    """A stream that ended before its reply."""


def line(value: Json) -> bytes:
    return jsontext.dumps(value) + b"\n"


def delta(text: str) -> bytes:
    return line({"delta": text})


async def discard(text: str) -> None:
    """Take a delta that nobody is to see."""


async def read(chunks: AsyncIterable[bytes], on_delta: OnDelta) -> bytes:
    """Pass on each delta as it arrives, and return the last line.

    That line may be as large as a payload, and so may all of the others together.
    """
    reply, size = None, 0
    async for text in _lines(chunks):
        match _parse(text) if text.strip() else {"delta": ""}:
            case {"delta": str(piece), **rest} if rest.keys().isdisjoint(("output", "toolCalls", "error")):
                if (size := size + max(len(text), MIN_LINE_BYTES)) > limits.PAYLOAD_BYTES:
                    raise Malformed(f"has deltas past the limit of {limits.in_words(limits.PAYLOAD_BYTES)}")
                if piece and reply is None:
                    await on_delta(piece)
                elif piece:
                    raise _out_of_order()
            case _ if reply is None:
                reply = text.strip()
            case _:
                raise _out_of_order()
    if reply is None:
        raise Unfinished
    return reply


def is_only_usage(last_line: bytes) -> bool:
    """Tell whether a stream ended with no reply but its usage, as that of an agent does that has turned busy."""
    if not last_line.startswith(b"{") or len(last_line) > MAX_USAGE_BYTES:
        return False
    return list(jsontext.loads(last_line)) == ["usage"]


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Yield each line with its line feed, which only the last one can lack."""
    unfinished = bytearray()
    async for chunk in chunks:
        for part in chunk.splitlines(keepends=True):
            unfinished += part
            is_whole = part.endswith(b"\n")
            if len(unfinished) - is_whole > limits.PAYLOAD_BYTES:
                raise Malformed(f"is larger than the limit of {limits.in_words(limits.PAYLOAD_BYTES)}")
            if is_whole:
                yield bytes(unfinished)
                unfinished.clear()
    yield bytes(unfinished)


def _parse(text: bytes) -> Json:
    try:
        return jsontext.loads(text)
    except jsontext.JsonError as error:
        if not text.endswith(b"\n"):  # a proxy may end a response properly although its source broke off
            raise Unfinished from None
        raise Malformed(f"has a line that {error}") from None


def _out_of_order() -> Malformed:
    return Malformed('has a line before its last that is not {"delta": "text"}')
