"""This module publishes an agent's text to event-stream clients as it is written.

It is never stored, and may be lost.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from django.utils import timezone
from redis import RedisError

from apps.core import redis
from apps.runs import pubsub
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.runs import timestamp

INTERVAL_SECONDS = 0.05
"""What is written within this time goes as one notice."""


@asynccontextmanager
async def publishing(call: Invocation) -> AsyncIterator["LiveText"]:
    """Yield the live text of a call. All of it has been published when the block ends, unless that is by an error."""
    live = LiveText(call)
    try:
        yield live
        await live.flush()
    finally:
        live.abandon()


class LiveText:
    """The text of one call. Writing never waits for Redis, and a call that writes nothing costs nothing."""

    def __init__(self, call: Invocation) -> None:
        self.length = 0
        """The characters written since the start, or the latest restart."""
        self._call = call
        self._unsent: list[str] = []
        self._pump: asyncio.Task[None] | None = None
        self._is_ending = asyncio.Event()

    def write(self, text: str) -> None:
        self.length += len(text)
        if not text or self._call.catalog.guardrails(self._call.agent).applies_to("output"):
            return  # only a whole text can be screened
        self._unsent.append(text)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._publish_all())

    def restart(self) -> None:
        """Begin the text again, as when another provider takes over."""
        self.length, self._unsent = 0, []

    async def flush(self) -> None:
        self._is_ending.set()
        if self._pump:
            await self._pump

    def abandon(self) -> None:
        if self._pump:
            self._pump.cancel()

    async def _publish_all(self) -> None:
        while text := "".join(self._unsent):
            self._unsent = []
            with suppress(RedisError):
                await asyncio.to_thread(redis.client().publish, pubsub.CHANGES, self._notice(text))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_ending.wait(), INTERVAL_SECONDS)

    def _notice(self, text: str) -> bytes:
        run = self._call.run
        data = {"agent": run.agent, "turn": run.state["turn"], "offset": self.length - len(text), "text": text}
        event = {"seq": None, "runId": str(run.id), "type": "delta", "at": timestamp(timezone.now()), "data": data}
        return pubsub.delta(run.stream_id, [*run.lineage, run.id], event)
