"""Run ids. They start with their root's creation time, so that one tree's rows sit together in every index."""

import hashlib
from datetime import datetime
from random import Random
from uuid import UUID


def new_id(now: datetime, random: Random) -> UUID:
    return _uuid8(int(now.timestamp() * 1000).to_bytes(6) + random.randbytes(10))


def first_at(moment: datetime) -> UUID:
    """Return an id that every id made before `moment` sorts below."""
    return UUID(int=max(0, round(moment.timestamp() * 1000)) << 80)


def child_id(parent: UUID, position: int) -> UUID:
    """Return the id of a child. The same parent and position always name the same child."""
    return _uuid8(parent.bytes[:6] + hashlib.blake2b(parent.bytes + position.to_bytes(8), digest_size=10).digest())


def value_id(stream_id: UUID, text: bytes) -> UUID:
    """Return the id of a kept value, from its JSON text."""
    return UUID(bytes=hashlib.blake2b(text, digest_size=16, key=stream_id.bytes, person=b"value").digest())


def operation_id(within: str, *place: str | int | None) -> str:
    """Return the name of one piece of a larger operation, which does not depend on how often it has been tried.

    Whoever does the piece is never told `within`, and so cannot test guesses at the data in `place`.
    """
    return str(_uuid8(hashlib.blake2b(" ".join(map(str, (within, *place))).encode(), digest_size=16).digest()))


def span_id(run_id: UUID, name: str) -> str:
    """Return the id of the span of one of a run's turns."""
    return hashlib.blake2b(name.encode(), digest_size=8, key=run_id.bytes).hexdigest()


def _uuid8(raw: bytes) -> UUID:
    version_and_variant = 0xF << 76 | 0x3 << 62
    return UUID(int=int.from_bytes(raw) & ~version_and_variant | 0x8 << 76 | 0x2 << 62)
