"""This module starts the launcher's two ports, and drains them."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ctxmesh import dialing
from ctxmesh.errors import Refusal
from ctxmesh.launcher import relay
from ctxmesh.launcher.inbound import Inbound
from ctxmesh.launcher.keyring import Keyring
from ctxmesh.launcher.outbound import Outbound

log = logging.getLogger(__name__)

MAX_HEADER_BYTES = 64 * 1024
Address = tuple[str, int]
"""An empty host means every address of every family that the machine has."""


@dataclass(frozen=True)
class Config:
    agent: str
    """`<namespace>/<name>`."""
    upstream: str
    listen: Address
    outbound: Address
    platform: str
    grace: float | None
    """None waits for every call in flight. Each has a deadline, at which its caller hangs up."""


class Port:
    """A listening port that can be drained.

    aiohttp's own shutdown stops reading from its connections, which would strand a call whose body is still arriving.
    """

    def __init__(self, routes: list[web.RouteDef]) -> None:
        app = web.Application(middlewares=[self._track, relay.refusals])
        app.add_routes(routes)
        # With `handler_cancellation`, a caller that hangs up is hung up on all the way down the chain.
        self._runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=1, access_log=None, max_field_size=MAX_HEADER_BYTES
        )
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._is_draining = False

    async def open(self, address: Address) -> None:
        host, port = address
        await self._runner.setup()
        await web.TCPSite(self._runner, host or None, port, backlog=2048).start()

    async def drain(self) -> None:
        """Take no more requests, and wait until those in flight have been answered."""
        self._is_draining = True
        for site in self._runner.sites:
            await site.stop()
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    async def close(self) -> None:
        for task in self._in_flight:
            task.cancel()
        await self._runner.cleanup()

    @web.middleware
    async def _track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._is_draining:  # it came on a connection that was kept alive
            response = relay.refuse(Refusal(503, "unavailable", "The launcher is stopping."))
            response.force_close()
            return response
        task = asyncio.current_task()  # aiohttp gives each request one, which ends once the response is written
        assert task
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        return await handler(request)


async def serve(config: Config) -> None:
    """Serve until SIGTERM or SIGINT, and then drain the calls in flight."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        # No network is denied, since the operator chose the agent's address and the platform's.
        session = await stack.enter_async_context(dialing.session([], direct=True))
        keyring = Keyring(session, config.platform)
        stack.callback(asyncio.create_task(keyring.keep_fresh()).cancel)
        outbound = Port(Outbound(config.agent, config.platform, session).routes())
        inbound = Port(Inbound(config.agent, dialing.invoke_url(config.upstream), keyring, session).routes())
        for port, address in ((outbound, config.outbound), (inbound, config.listen)):
            stack.push_async_callback(port.close)
            await port.open(address)
        log.info("%s: calls on %s:%d, hops on %s:%d", config.agent, *config.listen, *config.outbound)
        await stop.wait()
        log.info("Draining the calls in flight")
        try:
            async with asyncio.timeout(config.grace):
                # In this order, so that a call that is being drained can still make its hops.
                await inbound.drain()
                await outbound.drain()
        except TimeoutError:
            log.warning("Hanging up on the calls that are still in flight")
