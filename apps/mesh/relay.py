"""This module carries a synchronous hop to its callee, on the API's event loop.

While it waits, a hop holds no thread, no database connection and no lock.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator
from functools import partial

from django.conf import settings

from apps.core import connections
from apps.core.api import as_refusal
from apps.mesh import hops
from apps.mesh.hops import Hop
from ctxmesh import dialing, envelope, jsontext, outages, outbound
from ctxmesh.engine.mesh import results
from ctxmesh.engine.mesh.results import HopResult, TransientFailure
from ctxmesh.envelope import HopAnswer

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.25, 8


async def stream(hop: Hop) -> AsyncIterator[bytes]:
    """Yield the hop's answer as JSON, after blank lines that keep the connection alive.

    A hang-up reaches the callee.
    """
    carrying = asyncio.create_task(_carry(hop))
    try:
        while not (await asyncio.wait([carrying], timeout=envelope.KEEP_ALIVE_SECONDS))[0]:
            yield b"\n"
    finally:
        carrying.cancel()
    result = carrying.result()
    told = HopAnswer(status=result.status, body=result.body, retry_after=result.retry_after)
    yield jsontext.dumps(told.model_dump(by_alias=True))


async def _carry(hop: Hop) -> HopResult:
    seconds = hop.until - time.time()
    try:
        async with asyncio.timeout(seconds):
            result = await _deliver(hop)
    except TimeoutError:
        result = results.upstream_failure(f"{hop.receiver} did not answer in {seconds:.0f} s.")
    except Exception as error:  # the response has begun, so no view is left to catch it
        result = results.refusing(as_refusal(error))
    await asyncio.shield(_record(hop, result))
    return result


async def _record(hop: Hop, result: HopResult) -> None:
    """Record a result. Shield this, since its usage counts even if the caller hangs up."""
    try:
        await connections.off_loop(partial(hops.record, hop, result))
    except Exception:  # the callee has done its work, so its answer stands
        logger.exception("The outcome of the hop %s was not recorded", hop.message.message_id)


async def _deliver(hop: Hop) -> HopResult:
    """Deliver the hop until the callee answers, or has been away for its `unavailableSeconds`."""
    failures, gives_up = 0, math.inf
    while isinstance(outcome := await _post(hop), TransientFailure):
        await asyncio.shield(_record(hop, outcome.as_result()))
        failures, now = failures + 1, time.time()
        gives_up = min(gives_up, now + hop.unavailable_seconds)
        asked = max(0, outcome.retry_after or 0)
        pause = max(
            asked,
            min(gives_up - now, outages.backoff(failures, FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS, random.random())),
        )
        if now + asked >= gives_up or now + pause >= hop.until:
            return results.upstream_failure(outcome.cause, math.ceil(min(asked, 86400)) or None)
        await asyncio.sleep(pause)
        hop = await connections.off_loop(partial(hops.renew, hop, outcome))
    return outcome


async def _post(hop: Hop) -> HopResult | TransientFailure:
    try:
        async with dialing.session(outbound.parse_networks(settings.DENIED_NETWORKS)) as session:
            reply = await dialing.post(session, hop.receiver, hop.url, hop.headers, hop.body)
    except dialing.NoReply as error:
        return TransientFailure(error.message) if error.is_transient else results.upstream_failure(error.message)
    return await asyncio.to_thread(
        results.judge, hop.receiver, reply.status, reply.content, hop.guardrails, reply.retry_after, hop.token
    )
