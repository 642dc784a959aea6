"""The ways of reaching an agent. `plugs` registers one for each protocol."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from functools import cached_property
from typing import Any

from django.utils.module_loading import import_string

from apps.agents.invocation import Invocation
from apps.agents.replies import Failed, Reply, TimedOut, ToolCall
from apps.telemetry import calls
from ctxmesh.failures import FailureType

logger = logging.getLogger(__name__)

Exchange = Coroutine[Any, Any, Reply]


class Driver:
    """Its methods run on a worker's thread, where they may query and sign. What they return runs on the event loop."""

    def invoke(self, call: Invocation) -> Exchange:
        raise NotImplementedError

    def use_tool(self, call: Invocation, tool: ToolCall) -> Exchange:
        """Carry out a call that this driver marked with a `server`, and answer with a `ToolOutput`."""
        raise NotImplementedError


class Deferred(Driver):
    """Stands in for a driver whose libraries are slow to import, until a call needs it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def invoke(self, call: Invocation) -> Exchange:
        return self._driver.invoke(call)

    def use_tool(self, call: Invocation, tool: ToolCall) -> Exchange:
        return self._driver.use_tool(call, tool)

    @cached_property
    def _driver(self) -> Driver:
        driver: Driver = import_string(self._path)()
        return driver


_drivers: dict[str, Driver] = {}


def register(protocol: str, driver: Driver) -> None:
    _drivers[protocol] = driver


def of(call: Invocation) -> Driver:
    return _drivers["hosted" if call.spec.model else call.spec.protocol]


async def within_deadline(call: Invocation, exchange: Exchange) -> Reply:
    """The deadline covers the whole exchange, however slowly its bytes come."""
    with calls.observed(call):
        try:
            async with asyncio.timeout(call.until - time.time()):
                return await exchange
        except TimeoutError:
            return TimedOut()
        except Exception:
            logger.exception("The call of run %s failed", call.run.id)
            return Failed("The platform failed during the call. Its log has the cause.", FailureType.PLATFORM_ERROR)
