"""Each agent has a circuit breaker, so that one which is down gets a worker's probes and not all of its calls.

No run fails on another's evidence: the last delivery that a run has time for is always made.
"""

import logging
import time
from dataclasses import dataclass
from threading import Lock

from cachetools import TTLCache

from ctxmesh.engine.agents.replies import Outage, Reply

logger = logging.getLogger(__name__)

FAILURES_TO_OPEN = 5
PROBE_SECONDS = 0.5


@dataclass
class _Circuit:
    held_back: Outage
    failures: int = 0
    next_probe: float = 0


class Circuits:
    """The circuit breakers of one worker, by agent and revision. Threads share it."""

    def __init__(self) -> None:
        self._failing: TTLCache[str, _Circuit] = TTLCache(10_000, ttl=60)
        self._lock = Lock()

    def hold_back(self, agent: str, now: float | None = None) -> Outage | None:
        """Return the outage that a call would meet, or None if the circuit is closed or the call is to be a probe."""
        now = time.monotonic() if now is None else now
        with self._lock:
            circuit = self._failing.get(agent)
            if circuit is None or circuit.failures < FAILURES_TO_OPEN:
                return None
            if now >= circuit.next_probe:
                circuit.next_probe = now + PROBE_SECONDS
                return None
            return circuit.held_back

    def record(self, agent: str, reply: Reply) -> None:
        """Count an outage against the agent, or close its circuit.

        One that says when to come back is there, and has set the pace itself.
        """
        with self._lock:
            circuit = self._failing.pop(agent, None)
            if isinstance(reply, Outage) and reply.retry_after is None:
                held_back = _for_other_runs(agent, reply)
                circuit = self._failing[agent] = circuit or _Circuit(held_back)
                circuit.held_back, circuit.failures = held_back, circuit.failures + 1
                if circuit.failures == FAILURES_TO_OPEN:
                    logger.warning("Calls to %s keep failing, and are held back until one gets through", agent)


def _for_other_runs(agent: str, outage: Outage) -> Outage:
    """Return the outage without what is its own run's: its usage, its MCP sessions, and words that may quote it."""
    met = f"the HTTP status {outage.status}" if outage.status else "no connection, or no whole reply"
    message = f"The call is held back, because the latest calls to {agent} have met {met}."
    return Outage(message, busy=outage.busy, attempted=False, type=outage.type)
