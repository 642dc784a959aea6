"""This module makes one call to an agent or a tool: circuit breaker, driver, deadline, and the check of the reply."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any

from django.utils.module_loading import import_string

from apps.agents.circuits import Circuits
from apps.core import connections, logs
from apps.runs.runtime import Await, engine
from ctxmesh import schemas
from ctxmesh.engine.agents.invocation import Invocation, Screened
from ctxmesh.engine.agents.replies import Failed, Reply, TimedOut
from ctxmesh.failures import FailureType

logger = logging.getLogger(__name__)

Driver = Callable[[Invocation], Coroutine[Any, Any, Reply]]
"""It is called on a worker's thread, where it may query and sign. What it returns runs on the event loop."""

drivers = {"http": "apps.agents.http.invoke", "hosted": "apps.agents.hosted.driver.invoke"}
"""The driver of each protocol. Some need libraries that are slow to import, so each is imported by its first call."""
observers: list[Callable[[Invocation], AbstractContextManager[object]]] = []
"""Each call is made inside these, in its own task on the event loop."""

_circuits = Circuits()


def perform(call: Invocation, wait_for: Await) -> Screened:
    """Make the call with the driver for its protocol, and return the reply after its checks and guardrails."""
    circuit = None if call.tool else f"{call.run.namespace}/{call.agent}"
    if circuit and not call.is_last_try and (outage := _circuits.hold_back(circuit)):
        return Screened(outage)
    with connections.borrowed():
        exchange = _driver("hosted" if call.spec.model or call.tool else call.spec.protocol)(call)
    reply, check = wait_for(_within_deadline(call, exchange)), call.reply_check
    with nullcontext() if check.is_cheap(reply) else engine.throttle(call.run.namespace):
        screened = check.apply(reply)
    if circuit:
        _circuits.record(circuit, screened.reply)
    return screened


@cache
def _driver(protocol: str) -> Driver:
    driver: Driver = import_string(drivers[protocol])
    return driver


async def _within_deadline(call: Invocation, exchange: Coroutine[Any, Any, Reply]) -> Reply:
    """Await the exchange. The deadline covers all of it, however slowly its bytes come."""
    schemas.namespace.set(call.run.namespace)
    with logs.about(call.run), ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer(call))
        try:
            async with asyncio.timeout(call.until - time.time()):
                return await exchange
        except TimeoutError:
            return TimedOut()
        except Exception:
            logger.exception("The call of run %s failed", call.run.id)
            return Failed("The platform failed during the call. Its log has the cause.", FailureType.PLATFORM_ERROR)
