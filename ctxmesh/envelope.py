"""These are the messages between the platform and the launchers. Fields that a later platform adds are kept."""

import hashlib
from collections.abc import Iterable, Mapping

from ctxmesh import access
from ctxmesh.access import Denial, Party
from ctxmesh.jsontext import Json
from ctxmesh.wire import Wire

HEADER = "X-A2A-Envelope"
TYPE = "a2a-envelope+jwt"
TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
KEEP_ALIVE_SECONDS = 10
"""How often the platform shows a launcher that it is still waiting for a hop's answer."""


def picked(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return the named headers that are there and are fit to be passed on."""
    values = {name: headers.get(name, "") for name in names}
    return {name: value for name, value in values.items() if value and value.isascii() and value.isprintable()}


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class MessageHeaders(Wire):
    """The headers that say where a message comes from and goes to.

    Agents and registries are named as `<namespace>/<name>`.
    """

    trace_id: str
    registry_id: str | None
    """The sender's. When a user is calling, the receiver's."""
    conversation_id: str | None
    message_id: str
    sender_agent_id: str | None
    """None when a user is calling, directly or through a workflow."""
    receiver_agent_id: str
    role: str | None
    """The sender's."""
    depth: int
    """1 for a first hop, and 0 for a call that is no hop."""
    path: list[str]
    """The agents that acted to get here, the sender last."""
    budget_remaining: int | None
    """The hops that were left after this one."""


class Envelope(MessageHeaders):
    """A message's headers, tied to one body, with the rules that the receiver's launcher holds it to.

    It travels signed.
    """

    digest: str
    length: int
    exp: int
    receiver: Party
    synchronous: bool = False
    """Whether the call is a synchronous hop, and so no run."""

    def denial(self) -> Denial | None:
        if self.sender_agent_id is None:
            return None
        sender = Party(id=self.sender_agent_id, registry=self.registry_id, role=self.role or "")
        return access.check_call(sender, self.receiver)


class HopAnswer(Wire):
    """What a launcher tells its agent of a synchronous hop.

    The platform's own status is 200, sent as soon as it has allowed the hop.
    """

    status: int
    body: Json
    retry_after: int | None = None
