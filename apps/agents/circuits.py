"""Each agent has a circuit breaker, so that one which is down gets a worker's probes and not all of its calls.

No run fails on another's evidence: the last delivery that a run has time for is always made.
"""

import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass, replace
from threading import Lock

from cachetools import TTLCache

from ctxmesh.engine.agents.replies import Outage, Reply

logger = logging.getLogger(__name__)

FAILURES_TO_OPEN = 5
PROBE_SECONDS = 0.5


@dataclass
class _Circuit:
    outage: Outage
    failures: int = 0
    next_probe: float = 0


class Circuits:
    """The circuit breakers of one worker, by agent. Threads share it."""

    def __init__(self) -> None:
        self._failing: TTLCache[Hashable, _Circuit] = TTLCache(10_000, ttl=60)
        self._lock = Lock()

    def hold_back(self, agent: Hashable, now: float | None = None) -> Outage | None:
        """Return the outage that a call would meet, or None if the circuit is closed or the call is to be a probe."""
        now = time.monotonic() if now is None else now
        with self._lock:
            circuit = self._failing.get(agent)
            if circuit is None or circuit.failures < FAILURES_TO_OPEN:
                return None
            if now >= circuit.next_probe:
                circuit.next_probe = now + PROBE_SECONDS
                return None
            return replace(circuit.outage, attempted=False)

    def record(self, agent: Hashable, reply: Reply) -> None:
        """Count an outage against the agent, or close its circuit.

        One that says when to come back is there, and has set the pace itself.
        """
        with self._lock:
            circuit = self._failing.pop(agent, None)
            if isinstance(reply, Outage) and reply.retry_after is None:
                circuit = self._failing[agent] = circuit or _Circuit(reply)
                circuit.outage, circuit.failures = reply, circuit.failures + 1
                if circuit.failures == FAILURES_TO_OPEN:
                    logger.warning("Calls to %s keep failing, and are held back until one gets through", agent)
