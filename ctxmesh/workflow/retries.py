"""Whether a failed step is tried again, and when."""

from ctxmesh import outages
from ctxmesh.failures import FailureType
from ctxmesh.specs.workflow import Step

MAX_DELAY = 3600
_FINAL = (FailureType.CANCELLED, FailureType.BUDGET_EXCEEDED, FailureType.GUARDRAIL_DENIED)


def delay(step: Step, failure: FailureType, retries_so_far: int, jitter: float) -> float | None:
    """Seconds until the next attempt, or None if there is none. `jitter`, from 0 to 1, adds up to a quarter."""
    if failure in _FINAL or retries_so_far >= step.retries:
        return None
    return outages.backoff(retries_so_far + 1, step.retry_delay_seconds, MAX_DELAY, jitter)
