"""Redis pub/sub. A notice only saves time: every listener also looks in PostgreSQL each second."""

import asyncio
import json
from collections.abc import Callable, Collection
from typing import Any
from uuid import UUID

from django.conf import settings
from redis import RedisError
from redis.asyncio import Redis

from ctxmesh import jsontext
from ctxmesh.jsontext import Json

CHANGES = "ctxmesh:changes"
ABORTS = "ctxmesh:aborts"


def announce(pipe: Any, streams: Collection[UUID], resting: Collection[UUID], aborts: Collection[UUID]) -> None:
    if streams:
        pipe.publish(CHANGES, json.dumps({"streams": list(streams), "resting": resting}, default=str))
    if aborts:
        pipe.publish(ABORTS, json.dumps(aborts, default=str))


def delta(stream_id: UUID, runs: Collection[UUID], event: Json) -> bytes:
    """A notice for `CHANGES` with an event that is shown live and never stored. `runs` is its run and those above."""
    return jsontext.dumps({"delta": {"stream": str(stream_id), "runs": [str(each) for each in runs], "event": event}})


async def listen(channel: str, handle: Callable[[Json], None]) -> None:
    """For ever, across outages."""
    while True:
        try:
            async with Redis.from_url(settings.REDIS_URL, socket_keepalive=True) as client, client.pubsub() as pubsub:
                await pubsub.subscribe(channel)
                while True:
                    if message := await pubsub.get_message(ignore_subscribe_messages=True, timeout=30):
                        handle(json.loads(message["data"]))
        except (RedisError, OSError):
            await asyncio.sleep(0.5)
