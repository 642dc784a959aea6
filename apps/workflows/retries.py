"""Whether a failed step is tried again, and when."""

from apps.workflows.spec import Step
from ctxmesh.failures import FailureType

LONGEST_DELAY = 3600
_FINAL = (FailureType.CANCELLED, FailureType.BUDGET_EXCEEDED, FailureType.GUARDRAIL_DENIED)


def delay(step: Step, failure: FailureType, retries_so_far: int, jitter: float) -> float | None:
    """Seconds until the next attempt, or None if there is none. `jitter`, from 0 to 1, adds up to a quarter."""
    if failure in _FINAL or retries_so_far >= step.retries:
        return None
    doubled = step.retry_delay_seconds * 2.0 ** min(retries_so_far, 64)
    return min(doubled, max(LONGEST_DELAY, step.retry_delay_seconds)) * (1 + jitter / 4)
