"""This module lists a run's statuses, the reasons that it waits, and the ways in which it can fail."""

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


class WaitReason(StrEnum):
    """Why a run that could go on does not."""

    WORKER = "worker"
    AGENT_UNAVAILABLE = "agent_unavailable"
    AGENT_BUSY = "agent_busy"
    REMOTE_TASK = "remote_task"
    RETRY = "retry"
    MAX_CONCURRENCY = "max_concurrency"
    TENANT_QUOTA = "tenant_quota"
    TURN = "turn"
    TIMER = "timer"
    SIGNAL = "signal"

    def because(self, message: str) -> Json:
        """Return a run's `waitingFor` for this reason."""
        return {"reason": self.value, "message": message}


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
