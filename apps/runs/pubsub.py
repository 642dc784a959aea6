"""Redis pub/sub. A notice only saves time: every listener also looks for itself each second."""

import asyncio
import json
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from redis import RedisError
from redis.asyncio import Redis

from apps.core import redis
from ctxmesh import jsontext
from ctxmesh.jsontext import Json

CHANGES = "ctxmesh:changes"
ABORTS = "ctxmesh:aborts"
TIMERS = "ctxmesh:timers"
QUIET_SECONDS = 3


def announce(pipe: Any, streams: Collection[UUID], resting: Collection[UUID], aborts: Collection[UUID]) -> None:
    if streams:
        pipe.publish(CHANGES, json.dumps({"streams": list(streams), "resting": resting}, default=str))
    if aborts:
        pipe.publish(ABORTS, json.dumps(aborts, default=str))


def delta(stream_id: UUID, runs: Collection[UUID], event: Json) -> bytes:
    """Return a notice for `CHANGES` with an event that is only shown live. `runs` is its run and those above."""
    return jsontext.dumps({"delta": {"stream": str(stream_id), "runs": [str(each) for each in runs], "event": event}})


async def listen(channel: str, handle: Callable[[Json], None]) -> None:
    """Pass each of the channel's notices to `handle`, and subscribe again after any outage."""
    while True:
        with suppress(RedisError, OSError):
            await _listen_while_heard(channel, handle)
        await asyncio.sleep(0.5)


async def _listen_while_heard(channel: str, handle: Callable[[Json], None]) -> None:
    """Listen until a silence outlasts a message to itself. No subscriber is told of a dead or demoted server."""
    client = Redis.from_url(settings.REDIS_URL, socket_keepalive=True, socket_timeout=QUIET_SECONDS)
    async with client, client.pubsub() as pubsub:
        await pubsub.subscribe(channel, redis.PROBE_KEY)
        probed = False
        while (message := await pubsub.get_message(timeout=QUIET_SECONDS)) or not probed:
            probed = message is None
            if message is None:
                await client.delete(redis.PROBE_KEY)  # a replica would take the PUBLISH, but refuses this
                await client.publish(redis.PROBE_KEY, "")
            elif (message["type"], message["channel"]) == ("message", channel.encode()):
                handle(json.loads(message["data"]))
