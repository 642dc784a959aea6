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
    "hop": "ctxmesh.engine.mesh.guards:spend_hop",
    "redeliver": "ctxmesh.engine.mesh.deliveries:again",
    "deliver": "ctxmesh.engine.mesh.deliveries:DeliveryExecutor.ended",
}
"""Each function that changes a run, where it is looked up. One transaction may commit the changes of several."""
MANNERS = {"kill": "SIGKILL", "freeze": "SIGSTOP", "error": None}
MESSAGE_MISHAPS = ("drop", "duplicate", "delay")
MISHAPS = (*MESSAGE_MISHAPS, "errors_before_commit", "errors_after_commit")
DATABASE_LOSSES = ("crash_postgres", "fail_over", "fail_over_in_silence")
SILENCES = ("silence_postgres", "silence_redis", "silence_agents", "cut_off_worker")
OUTAGES = (
    *("kill_worker", "freeze_worker", "stop_worker", "kill_api", "restart_redis", "flush_redis", "restart_agents"),
    *DATABASE_LOSSES,
    *SILENCES,
)
TRAPS = tuple(map(".".join, product(COMMIT_POINTS, ("before", "after"), MANNERS)))
NAMES = (*OUTAGES, *MISHAPS, *TRAPS)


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
    manners = dice.sample(list(MANNERS), len(MANNERS))  # 3 and 26 share no factor, so every pair comes up
    traps = (f"{place}.{manner}" for place, manner in zip(cycle(places), cycle(manners)))
    others = cycle(dice.sample([*MISHAPS, *OUTAGES], len(MISHAPS) + len(OUTAGES)))

    def deal():
        while True:
            yield Fault(next(others), worker=dice.randrange(1000))
            yield Fault("trap", next(traps))

    return list(islice(deal(), count))


def chosen(names, count):
    """The faults of these names, in this order, and round again until there are so many."""
    faults = (Fault("trap", name) if name in TRAPS else Fault(name) for name in cycle(names))
    return [fault._replace(worker=index // len(names)) for index, fault in enumerate(islice(faults, count))]
