"""This module makes one call to an agent or a tool: circuit breaker, driver, deadline, and the check of the reply."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation

from apps.agents import credentials, loading
from apps.agents.circuits import Circuits
from apps.core import logs
from apps.runs.runtime import Await, engine
from apps.runs.worker import calls
from ctxmesh import schemas
from ctxmesh.engine.agents.invocation import Invocation, Screened
from ctxmesh.engine.agents.replies import Failed, Reply, TimedOut
from ctxmesh.failures import FailureType

logger = logging.getLogger(__name__)

Driver = Callable[[Invocation], Coroutine[Any, Any, Reply]]
"""It is called on a thread, where it may query, sign and read secrets. What it returns runs on the event loop."""

drivers = {"http": "apps.agents.http.invoke", "hosted": "apps.agents.hosted.driver.invoke"}
"""The driver of each protocol. They need libraries that are slow to import, so only a worker that uses one does."""
observers: list[Callable[[Invocation], AbstractContextManager[object]]] = []
"""Each call is made inside these, in its own task on the event loop."""

_circuits = Circuits()


def load_http_driver() -> None:
    """Do this as a worker starts, or its first plain call might queue behind the import of a model's library."""
    loading.begin(drivers["http"])


async def perform(call: Invocation, wait_for: Await) -> Screened:
    """Make the call with the driver for its protocol, and return the reply after its checks and guardrails."""
    namespace, check = call.run.namespace, call.reply_check
    circuit = None if call.tool else f"{namespace}/{call.agent} (revision {call.run.agent_revision})"
    if circuit and not call.is_last_try and (outage := _circuits.hold_back(circuit)):
        return Screened(outage)
    schemas.namespace.set(namespace)
    reply = await wait_for(_make(call))

    def check_in_turn() -> Screened:
        with engine.throttle(namespace):
            return check.apply(reply)

    screened = check.apply(reply) if check.is_cheap(reply) else await calls.in_thread(namespace, check_in_turn)
    if circuit:
        _circuits.record(circuit, screened.reply)
    return screened


async def _make(call: Invocation) -> Reply:
    """Make the call. The deadline covers the whole exchange, however slowly its bytes come."""
    await calls.pace(call.run.namespace)
    exchange = await _prepare(call)
    with logs.about(call.run), ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer(call))
        try:
            async with asyncio.timeout(call.until - time.time()):
                return await exchange
        except TimeoutError:
            return TimedOut(usage=call.usage)
        except Exception:
            logger.exception("The call of run %s failed", call.run.id)
            message = "The platform failed during the call. Its log has the cause."
            return Failed(message, FailureType.PLATFORM_ERROR, usage=call.usage)


async def _prepare(call: Invocation) -> Coroutine[Any, Any, Reply]:
    protocol = "hosted" if call.spec.model or call.tool else call.spec.protocol
    driver: Driver = await loading.load(drivers[protocol])
    try:
        if protocol == "http" and not call.spec.secret_ref:  # it only signs, which is quicker than a change of thread
            with suppress(SynchronousOnlyOperation):  # unless the signing keys are due to be read again
                return driver(call)
        return await calls.in_thread(call.run.namespace, partial(driver, call))
    except credentials.Missing as error:
        return asyncio.sleep(0, error.as_reply())
