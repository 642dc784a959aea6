"""These are the two results of asking a provider, whichever it is: a completion, or an error."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ctxmesh.engine.agents.replies import Outage, ToolCall
from ctxmesh.engine.usage import Usage
from ctxmesh.jsontext import Json

BROKE_OFF = Outage("")


@dataclass(frozen=True)
class Completion:
    """A reply that a model brought to an end, though perhaps not by choice."""

    text: str
    finish_reason: str
    """`stop`, `tool_calls`, `length` or `content_filter`."""
    usage: Usage
    calls: list[ToolCall] = field(default_factory=list)
    refusal: str = ""
    echo: Json = None
    events: Sequence[tuple[str, Json]] = ()


class ProviderError(Exception):
    """This provider gave no answer, and the next one may. The message completes "The provider …"."""

    def __init__(self, message: str, outage: Outage | None = None) -> None:
        super().__init__(message)
        self.outage = outage
        """It is set if the failure may pass."""


class Overflow(ProviderError):
    """The request does not fit the model's context."""


class Rejected(ProviderError):
    """The fault is in the request, so no other provider is asked."""
