"""This module takes up the sessions that a run has with its MCP servers, and ends them once the run has ended."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from uuid import UUID

from apps.accounts import keys
from apps.agents import credentials, run_tokens
from apps.agents.hosted.servers import Server
from apps.registry import catalogs
from apps.runs.runtime import engine
from apps.runs.worker import calls
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.store import load_run
from ctxmesh.specs.agent import AgentSpec, McpServer

TOKEN_SECONDS = 60


def key(spec: McpServer) -> str:
    """Return what a run stores its session with this server under."""
    return f"{spec.name} {spec.url}"


def take_up(call: Invocation, spec: McpServer) -> Server:
    """Return the server for one call. Use it on a thread: it signs, or reads a secret."""
    if spec.secret_ref:
        credential = credentials.require(call.run.namespace, spec.secret_ref, f"the MCP server {spec.name!r}")
    else:  # the token is for this server alone, and without the `call` claim it opens nothing here
        claims = {name: value for name, value in run_tokens.claims(call).items() if name != "call"}
        credential = keys.sign({**claims, "aud": spec.url})
    headers = {"Idempotency-Key": call.key, "traceparent": call.traceparent}
    headers |= credentials.headers(credential, spec.header)
    return Server(spec, credential, headers, call.sessions.get(key(spec)))


def end(servers: Iterable[Server]) -> None:
    """End the sessions in the background, so that a slow server holds nothing up."""
    for server in servers:
        calls.in_background(server.end_session())


async def end_those_of_run(namespace: str, run_id: UUID) -> None:
    end(await calls.in_thread(namespace, partial(_servers_of, run_id)))


def _servers_of(run_id: UUID) -> list[Server]:
    """Return the servers that the run's agent has today. One that it has lost is sent no credential."""
    if (run := load_run(engine.env.store, run_id)) is None:
        return []
    catalog, agent, servers = catalogs.current(run.namespace), run.agent or "", []
    if (spec := catalog.get(AgentSpec, agent)) and spec.model:
        call = Invocation(run, agent, spec, catalog, f"{run.id}:end", time.time() + TOKEN_SECONDS)
        for each in spec.model.mcp_servers:
            with suppress(credentials.Missing):
                servers.append(take_up(call, each))
    return servers
