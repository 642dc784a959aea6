"""All that is left to chance: how long things take, and what goes wrong."""

from collections import Counter
from random import Random

RATES = {
    "commit.before": 0.05,
    "commit.after": 0.05,
    "effects.lost": 0.2,
    "message.lost": 0.2,
    "message.doubled": 0.4,
    "message.late": 0.1,
    "call.refused": 0.15,
    "call.late": 0.05,
    "reply.lost": 0.15,
    "request.doubled": 0.5,
    "request.late": 0.3,
    "query.stale": 0.5,
    "worker.killed": 0.3,
    "worker.frozen": 0.5,
    "worker.stopped": 0.3,
    "redis.flushed": 0.2,
    "postgres.down": 0.1,
}
"""The highest probability of each fault, at each of its opportunities."""
CONTENTION = {"stream.locked": 0.4, "limit.locked": 0.4, "expression.costly": 0.5}
"""These are no faults, so they go on when it is calm."""
STORM_SECONDS = 15
"""After this no new fault comes, and so every run has to end."""


class Chance:
    """Each seed has its own kinds of fault at its own rates, since all of them at once would hide one another."""

    def __init__(self, seed, timeline):
        self.dice = dice = Random(f"simulation {seed}")
        self.is_calm = dice.random() < 0.1
        """With no fault the sweeper is off, since it would make up for a message that the engine forgot to send."""
        self.happened = Counter()
        self._timeline, self._latency = timeline, dice.choice([0.001, 0.01, 0.03])
        possible = CONTENTION if self.is_calm else RATES | CONTENTION
        self._rates = {name: rate * dice.choice([0, 0, 0.1, 0.3, 1]) for name, rate in possible.items()}

    def happens(self, name):
        if not (rate := self._rates.get(name)) or self.dice.random() >= rate:
            return False
        if name in RATES and self._timeline.seconds > STORM_SECONDS:
            return False
        self.happened[name] += 1
        return True

    def latency(self, or_late=None):
        """Return the seconds that something takes. The fault `or_late` can make that more than a lease."""
        if or_late and self.happens(or_late):
            return self.long_while()
        return self._latency * self.dice.expovariate(1)

    def long_while(self):
        return self.dice.uniform(0.1, 4)
