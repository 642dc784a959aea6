"""This module publishes a model's text to event-stream clients as it is written.

It is never stored, and may be lost.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from django.utils import timezone
from redis import RedisError

from apps.agents.hosted import answers
from apps.agents.hosted.completion import Completion
from apps.core import redis
from apps.runs import pubsub
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.runs import timestamp

INTERVAL_SECONDS = 0.05
"""What is written within this time goes as one notice."""


@asynccontextmanager
async def publishing(call: Invocation) -> AsyncIterator[Callable[[Completion], None]]:
    """Yield a function to call whenever the completion has grown, and publish the new text meanwhile."""
    if call.catalog.guardrails(call.agent).applies_to("output"):  # only a whole text can be screened
        yield lambda _: None
        return
    publisher = _DeltaPublisher(call)
    pump = asyncio.create_task(publisher.pump())
    try:
        yield publisher.show
        publisher.close()
        await pump
    finally:
        pump.cancel()


class _DeltaPublisher:
    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._completion, self._sent = Completion(), 0
        self._grown, self._closed = asyncio.Event(), asyncio.Event()

    def show(self, completion: Completion) -> None:
        if completion is not self._completion:  # the next provider starts afresh
            self._completion, self._sent = completion, 0
        self._grown.set()

    def close(self) -> None:
        self._closed.set()
        self._grown.set()

    async def pump(self) -> None:
        with suppress(RedisError):
            while True:
                await self._grown.wait()
                self._grown.clear()
                last = self._closed.is_set()
                await self._publish()
                if last:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), INTERVAL_SECONDS)

    async def _publish(self) -> None:
        run, offset = self._call.run, self._sent
        if text := answers.spoken(self._completion.text)[offset:]:
            self._sent += len(text)
            data = {"agent": run.agent, "turn": len(self._call.turns) + 1, "offset": offset, "text": text}
            event = {"seq": None, "runId": str(run.id), "type": "delta", "at": timestamp(timezone.now()), "data": data}
            notice = pubsub.delta(run.stream_id, [*run.lineage, run.id], event)
            await asyncio.to_thread(redis.client().publish, pubsub.CHANGES, notice)
