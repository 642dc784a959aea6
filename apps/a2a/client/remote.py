"""This module connects to an A2A server for one call: it fetches the card, adds the credential and explains errors."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import httpx2
from a2a.client import A2ACardResolver, A2AClientError, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from a2a.types import AgentCard
from a2a.utils.constants import TransportProtocol
from a2a.utils.errors import A2AError
from cachetools import TTLCache

from apps.agents import credentials, egress, http
from ctxmesh import redaction
from ctxmesh.engine.agents import replies
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.engine.agents.replies import Failed, Outage

BINDINGS = [TransportProtocol.JSONRPC.value, TransportProtocol.HTTP_JSON.value]

_cards: TTLCache[tuple[str, str, str], AgentCard] = TTLCache(256, ttl=60)


class RemoteError(Exception):
    """A request to an A2A server failed. The message completes "The agent …", and holds no credential."""

    def __init__(self, message: str, *, lost: bool = False, status: int = 0, retry_after: str | None = None) -> None:
        """Set `lost` if there was no connection, or no whole reply."""
        super().__init__(message)
        self._lost, self._status, self._retry_after = lost, status, retry_after

    @property
    def is_transient(self) -> bool:
        """Tell whether to repeat a request that changes nothing, or that cancels."""
        return self._status >= 500 or isinstance(self.reply(""), Outage)

    def reply(self, agent: str) -> Outage | Failed:
        message = f"{agent} {self}."
        if self._lost:
            return Outage(message)
        return replies.outage(self._status, message, self._retry_after) or Failed(message)


@dataclass(frozen=True)
class Remote:
    """An agent's A2A server, with the headers and the credential for one call."""

    namespace: str
    agent: str
    endpoint: str
    headers: dict[str, str] = field(repr=False)
    secret: str | None = field(repr=False)

    @classmethod
    def of(cls, call: Invocation) -> "Remote":
        """Return the server for a call. Use it on a worker's thread: it signs, and may read a file."""
        namespace, name = call.run.namespace, call.spec.secret_ref
        secret = credentials.require(namespace, name, call.agent) if name else None
        endpoint = call.spec.endpoint or call.catalog.endpoint(call.agent) or ""
        return cls(namespace, call.agent, endpoint, http.headers(call, secret), secret)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[tuple[Client, AgentCard]]:
        """Yield a client and the server's card.

        Whatever the block raises is blamed on the server, as a `RemoteError`.
        """
        key = (self.namespace, self.agent, self.endpoint)
        async with egress.client(self.headers) as connection:
            connection.event_hooks["response"].append(_check_status)
            try:
                if (card := _cards.get(key)) is None:
                    path = "/" if self.endpoint.endswith(".json") else None
                    card = _cards[key] = await A2ACardResolver(connection, self.endpoint).get_agent_card(path)
                if not any(each.protocol_binding in BINDINGS for each in card.supported_interfaces):
                    raise RemoteError(f"offers neither {' nor '.join(BINDINGS)} in its card")
                if self.secret and (header := _api_key_header(card)):
                    del connection.headers["Authorization"]
                    connection.headers[header] = self.secret
                config = ClientConfig(
                    streaming=False, polling=True, httpx_client=connection, supported_protocol_bindings=BINDINGS
                )
                yield ClientFactory(config).create(card), card
            except Exception as error:
                _cards.pop(key, None)
                raise self._explain(error) from None

    def without_credential(self, text: str) -> str:
        return str(redaction.without(self.headers["Authorization"].removeprefix("Bearer "), text))

    def _explain(self, error: Exception) -> RemoteError:
        if undelivered := egress.undelivered(error):
            return RemoteError(str(undelivered), lost=undelivered.is_transient)
        match error:
            case RemoteError():
                return error
            case AgentCardResolutionError(status_code=status):
                return RemoteError(f"has no valid agent card at its endpoint{f' (HTTP {status})' if status else ''}")
            case A2AClientError(__cause__=httpx2.HTTPStatusError(response=response)):
                return RemoteError(f"answered with the HTTP status {response.status_code}")
            case A2AError():
                return RemoteError(f"answered {type(error).__name__}: {self.without_credential(str(error))}")
        return RemoteError(f"gave a reply that is not valid A2A ({type(error).__name__})")


async def _check_status(response: httpx2.Response) -> None:
    match response.status_code:
        case 401 | 403 as status:
            raise RemoteError(f"refused its credential with the HTTP status {status}. Check its secretRef")
        case status if status >= 500 or status in (408, 429):
            retry_after = response.headers.get("Retry-After")
            raise RemoteError(f"answered with the HTTP status {status}", status=status, retry_after=retry_after)


def _api_key_header(card: AgentCard) -> str | None:
    """Return the header in which the server wants its secret, if it takes no bearer token."""
    schemes = [card.security_schemes[name] for name in sorted(card.security_schemes)]
    if not all(each.HasField("api_key_security_scheme") for each in schemes):
        return None
    keys = (each.api_key_security_scheme for each in schemes)
    return next((key.name for key in keys if key.location == "header"), None)
