"""The faults of a campaign, and the order that a seed puts them in."""

import random
from itertools import cycle, islice, product
from typing import NamedTuple

COMMIT_POINTS = {
    "start": "ctxmesh.engine.control:start",
    "message": "ctxmesh.engine.conversations.executor:TurnExecutor.send",
    "claim": "ctxmesh.engine.transitions:execute",
    "record": "ctxmesh.engine.transitions:record",
    "resume": "ctxmesh.engine.transitions:resume",
    "complete": "apps.agents.services:answer_late",
    "cancel": "ctxmesh.engine.control:cancel",
    "decide": "ctxmesh.engine.control:decide",
    "expire": "ctxmesh.engine.transitions:expire",
    "requeue": "ctxmesh.engine.transitions:requeue",
}
"""Each function that changes a run, where it is looked up. One transaction may commit the changes of several."""
MANNERS = {"kill": "SIGKILL", "freeze": "SIGSTOP", "error": None}
MESSAGE_MISHAPS = ("drop", "duplicate", "delay")
MISHAPS = (*MESSAGE_MISHAPS, "errors_before_commit", "errors_after_commit")
OUTAGES = ("kill_worker", "freeze_worker", "stop_worker", "kill_api", "restart_redis", "flush_redis", "crash_postgres")


class Fault(NamedTuple):
    kind: str
    """`trap`, one of `MISHAPS` or one of `OUTAGES`."""
    trap: str = ""
    worker: int = 0

    def __str__(self):
        return self.trap or self.kind


def schedule(seed, count):
    """Traps alternate with the rest. Each deck is dealt out in full before any of its cards comes again."""
    dice = random.Random(f"faults {seed}")
    places = [f"{point}.{side}" for point, side in product(COMMIT_POINTS, ("before", "after"))]
    dice.shuffle(places)
    manners = dice.sample(list(MANNERS), len(MANNERS))  # 3 and 20 share no factor, so every pair comes up
    traps = (f"{place}.{manner}" for place, manner in zip(cycle(places), cycle(manners)))
    others = cycle(dice.sample([*MISHAPS, *OUTAGES], len(MISHAPS) + len(OUTAGES)))

    def deal():
        while True:
            yield Fault(next(others), worker=dice.randrange(1000))
            yield Fault("trap", next(traps))

    return list(islice(deal(), count))


def freezes(count):
    """Only the fault that fencing is there for."""
    return [Fault("freeze_worker", worker=index) for index in range(count)]
