"""What the platform and the launchers tell each other. Fields that a later platform adds are kept."""

import hashlib

from pydantic import Field

from ctxmesh import access
from ctxmesh.access import Denial, Party
from ctxmesh.guardrails import Action
from ctxmesh.jsontext import Json
from ctxmesh.wire import Wire

HEADER = "X-A2A-Envelope"
TYPE = "a2a-envelope+jwt"
IN_BODY = "body"
MOST_TOKENS = 10**12


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


class Postmark(Wire):
    """Where a message comes from and goes to. Agents and registries are named as `<namespace>/<name>`."""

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


class Envelope(Postmark):
    """A postmark, tied to one body, with the rules that the receiver's launcher holds it to. It travels signed."""

    digest: str
    length: int
    exp: int
    receiver: Party
    synchronous: bool = False
    """A synchronous hop. The answer to any other call goes to the platform, which screens it."""
    guardrails: Json = None
    """For a synchronous hop's answer. `IN_BODY` if they are too large for a header, and so a field of the body."""

    def denial(self) -> Denial | None:
        if self.sender_agent_id is None:
            return None
        sender = Party(id=self.sender_agent_id, registry=self.registry_id, role=self.role or "")
        return access.check_call(sender, self.receiver)


class Dispatch(Wire):
    """A synchronous hop that the platform has allowed: the request for the caller's launcher to make."""

    message_id: str
    url: str
    headers: dict[str, str]
    body: str
    seconds: float
    """How long the answer may take."""
    guardrails: Json
    """For the answer, should the receiver have no launcher."""
    denied_networks: str


class Match(Wire):
    rule: str = Field(max_length=200)
    action: Action


class Findings(Wire):
    """What a launcher saw of a hop's answer that belongs in the record of the run."""

    failure: str | None = Field(None, pattern=r"^[a-z_]{1,40}$")
    """A refusal's code, or a failure's type."""
    matches: list[Match] = Field(default_factory=list, max_length=100)
    input_tokens: int = Field(0, ge=0, le=MOST_TOKENS)
    output_tokens: int = Field(0, ge=0, le=MOST_TOKENS)

    @property
    def is_empty(self) -> bool:
        return not (self.failure or self.matches or self.input_tokens or self.output_tokens)
