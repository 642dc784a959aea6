"""Starting the launcher's two ports, and draining them."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache

import aiohttp
from aiohttp import web

from ctxmesh import dialing
from ctxmesh.launcher import relay
from ctxmesh.launcher.inbound import Inbound
from ctxmesh.launcher.keyring import Keyring
from ctxmesh.launcher.outbound import Outbound
from ctxmesh.outbound import parse_networks

log = logging.getLogger(__name__)

HEADER_BYTES = 64 * 1024
Address = tuple[str, int]


@dataclass(frozen=True)
class Config:
    agent: str
    """`<namespace>/<name>`."""
    upstream: str
    listen: Address
    outbound: Address
    platform: str
    grace: float


async def serve(config: Config) -> None:
    """Until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as sessions, AsyncExitStack() as ports:

        @cache
        def session_denying(networks: str) -> aiohttp.ClientSession:
            session = dialing.session(parse_networks(networks))
            sessions.push_async_callback(session.close)
            return session

        session = session_denying("")  # the operator chose the agent's address and the platform's
        keyring = Keyring(session, config.platform)
        sessions.callback(asyncio.create_task(keyring.keep_fresh()).cancel)
        outbound = Outbound(config.agent, config.platform, session, session_denying)
        inbound = Inbound(config.agent, dialing.invoke_url(config.upstream), keyring, session)
        # They close in reverse, so a call that is being drained can still make its hops.
        await _open(ports, outbound.routes(), config.outbound, config.grace)
        await _open(ports, inbound.routes(), config.listen, config.grace)
        log.info("%s: calls on %s:%d, hops on %s:%d", config.agent, *config.listen, *config.outbound)
        await stop.wait()
        log.info("Draining, for up to %g s", config.grace)
        try:
            await asyncio.wait_for(ports.aclose(), config.grace)
        except TimeoutError:
            log.warning("Hanging up on the calls that are still in flight")


async def _open(ports: AsyncExitStack, routes: list[web.RouteDef], address: Address, grace: float) -> None:
    app = web.Application(middlewares=[relay.refusals])
    app.add_routes(routes)
    # With `handler_cancellation`, a caller that hangs up is hung up on all the way down the chain.
    runner = web.AppRunner(
        app, handler_cancellation=True, shutdown_timeout=grace, access_log=None, max_field_size=HEADER_BYTES
    )
    await runner.setup()
    ports.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, *address, backlog=2048).start()
