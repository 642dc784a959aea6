"""How a run can end, and the closed list of ways in which it can fail."""

from dataclasses import dataclass
from enum import StrEnum

from ctxmesh.jsontext import Json


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    REQUIRES_ACTION = "requires_action"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


FINAL = frozenset({Status.SUCCEEDED, Status.FAILED, Status.CANCELLED, Status.EXPIRED})
AT_REST = FINAL | {Status.REQUIRES_ACTION}


class FailureType(StrEnum):
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    BUDGET_EXCEEDED = "budget_exceeded"
    GUARDRAIL_DENIED = "guardrail_denied"
    TOOL_ERROR = "tool_error"
    AGENT_ERROR = "agent_error"
    PLATFORM_ERROR = "platform_error"


@dataclass(frozen=True)
class Failure:
    type: FailureType
    message: str
    node: str | None = None

    def as_json(self) -> Json:
        return {"type": self.type.value, "message": self.message, "node": self.node}
